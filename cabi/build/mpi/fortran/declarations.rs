//! Writes the interfaces of procedures and callbacks in Fortran.

use super::procedure::Interface;
use crate::mpi::table::{Direction, Function, HANDLES, Parameter, Shape};

const ADDRESS: &str = "integer(MPI_ADDRESS_KIND)";

/// The standard's names of these arrays begin with `array_of_`, which keyword arguments need.
const ARRAYS_OF: &str = "requests statuses indices partitions gsizes distribs dargs psizes \
    blocklengths displacements types sizes subsizes starts integers addresses large_counts datatypes \
    errcodes commands maxprocs info";

/// A dummy argument's name, and the lines that declare it.
pub type Dummy = (String, String);

/// An interface body. A function has the type of its `result`.
pub fn interface_body(name: &str, dummies: &[Dummy], result: Option<&str>) -> String {
    let names = Vec::from_iter(dummies.iter().map(|(name, _)| &**name));
    let list = Vec::from_iter(names.chunks(4).map(|line| line.join(", "))).join(", &\n        ");
    let lines = dummies.iter().flat_map(|(_, declaration)| declaration.lines());
    // A preprocessor's line begins in the first column.
    let indent =
        |line: &str| format!("{}{line}\n", if line.starts_with('#') { "" } else { "      " });
    let (word, result) = match result {
        Some(result) => ("function", format!("      {result} :: {name}\n")),
        None => ("subroutine", String::new()),
    };
    let declarations = String::from_iter(lines.map(indent));
    format!("    {word} {name}({list})\n      import\n{declarations}{result}    end {word}\n")
}

pub fn plain(kind: &str, name: &str) -> Dummy {
    (name.split('(').next().unwrap_or(name).into(), format!("{kind} :: {name}"))
}

/// A buffer of any type, kind and rank, of which only the address is passed.
pub fn unchecked_buffer(name: &str) -> Dummy {
    let lines = format!(
        "#ifdef __GFORTRAN__\n!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\ntype(*) :: {name}(*)\n\
         #else\n!DIR$ IGNORE_TKR {name}\n!DEC$ ATTRIBUTES NO_ARG_CHECK :: {name}\nreal :: {name}(*)\n\
         #endif"
    );
    (name.into(), lines)
}

pub fn ierror(interface: Interface) -> Dummy {
    let is_f08 = interface != Interface::Mpif;
    plain(if is_f08 { "integer, optional, intent(out)" } else { "integer" }, "ierror")
}

pub fn result(function: &Function) -> Option<&'static str> {
    function.returns.map(|base| if base == "double" { "real(c_double)" } else { ADDRESS })
}

/// With `cptr`, `use mpi` has an address as a `TYPE(C_PTR)`, as `mpi_f08` always does.
pub fn dummies(function: &Function, interface: Interface, cptr: bool) -> Vec<Dummy> {
    let declared = function.dummies().into_iter().map(|it| dummy(function, &it, interface, cptr));
    declared.chain(function.has_ierror().then(|| ierror(interface))).collect()
}

fn dummy(function: &Function, parameter: &Parameter, interface: Interface, cptr: bool) -> Dummy {
    let &Parameter { name, base, shape, .. } = parameter;
    let is_f08 = interface != Interface::Mpif;
    let is_array_of = shape == Shape::Array && ARRAYS_OF.split(' ').any(|it| it == name)
        || base == "words" && function.row == "Comm_spawn_multiple";
    let name = if is_array_of { format!("array_of_{name}") } else { name.into() };
    let kind = match base {
        "choice" | "attachment" if !is_f08 => return unchecked_buffer(&name),
        _ if parameter.is_buffer() && is_asynchronous(function) => "type(*), asynchronous".into(),
        _ if parameter.is_buffer() => "type(*)".into(),
        _ if parameter.is_callback() && is_f08 => format!("procedure(MPI_{base})"),
        _ if parameter.is_callback() => "external".into(),
        "attribute" | "state" if function.has_narrow_attributes() => "integer".into(),
        "address" | "attachment" if is_f08 || cptr => "type(c_ptr)".into(),
        _ => scalar(base, is_f08),
    };
    let bounds = match (base, shape) {
        _ if parameter.is_buffer() => "(..)",
        ("Status", Shape::Array) if !is_f08 => "(MPI_STATUS_SIZE, *)",
        ("Status", _) if !is_f08 => "(MPI_STATUS_SIZE)",
        ("range", _) => "(3, *)",
        ("words", Shape::Pointer) => "(count, *)",
        ("words", _) | (_, Shape::Array) => "(*)",
        _ => "",
    };
    let intent = if is_f08 { intent(function, parameter) } else { "" };
    plain(&(kind + intent), &(name + bounds))
}

fn scalar(base: &str, is_f08: bool) -> String {
    match base {
        "char" | "words" => "character(len=*)",
        "logical" | "void" => "logical",
        "Aint" | "address" | "attribute" | "state" => ADDRESS,
        "Count" | "uint64_t" => "integer(MPI_COUNT_KIND)",
        "Offset" | "view_start" => "integer(MPI_OFFSET_KIND)",
        _ if is_f08 && (base == "Status" || HANDLES.contains(&base)) => {
            return format!("type(MPI_{base})");
        }
        _ => "integer",
    }
    .into()
}

fn intent(function: &Function, parameter: &Parameter) -> &'static str {
    let &Parameter { base, direction, is_optional, .. } = parameter;
    // C's prototypes of these lack a `const`.
    let is_only_read = ["range", "words"].contains(&base)
        || ["Cancel", "Free_mem", "Abi_set_fortran_booleans"].contains(&function.row);
    match direction {
        _ if parameter.is_callback() => "",
        _ if is_only_read => ", intent(in)",
        Direction::In => ", intent(in)",
        // A sentinel may stand for these.
        _ if parameter.is_buffer() || is_optional => "",
        Direction::Out => ", intent(out)",
        Direction::InOut => ", intent(inout)",
    }
}

/// Whether MPI may use the function's buffers after it returns.
fn is_asynchronous(function: &Function) -> bool {
    let outlasts = |it: &Parameter| ["Request", "Win", "attachment"].contains(&it.base);
    function.parameters.iter().any(outlasts)
        || ["_begin", "_end", "Get_address", "Free_mem"].iter().any(|it| function.row.ends_with(it))
}

/// The abstract interface of a callback in `mpi_f08`. The table has C's `void *` for several types.
pub fn callback(function: &Function) -> String {
    let dummy = |&Parameter { name, base, .. }: &Parameter| {
        let kind = match (name, base) {
            ("flag" | "complete", _) => "logical".into(),
            _ if name == "extra_state" || name.starts_with("attribute_val") => ADDRESS.into(),
            (_, "void") => "type(c_ptr), value".into(),
            _ => scalar(base, true),
        };
        plain(&kind, name)
    };
    let ierror = function.returns.is_none().then(|| plain("integer", "ierror"));
    let dummies = Vec::from_iter(function.parameters.iter().map(dummy).chain(ierror));
    interface_body(&format!("MPI_{}", function.name), &dummies, None)
}
