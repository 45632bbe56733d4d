//! Writes the C entry points. Each translates its arguments and calls its row's function in
//! `farside_mpi::api`, so the compiler finds that function and checks it against the table.
//!
//! The text is the same for every ABI. Its types come from the module that includes it.

use super::table::{Direction, Function, HANDLES, Parameter, Shape, Tables};
use super::values::type_name;
use crate::export::export;

pub fn generate(tables: &Tables, export_prefix: &str) -> String {
    let entry_points = tables.functions.iter().map(|it| entry_point(tables, it, export_prefix));
    let (shims, exports): (String, String) = entry_points.unzip();
    let lacking = if export_prefix.is_empty() { String::new() } else { lacking(export_prefix) };
    format!("mod shims {{ use super::*;\n{shims}}}\n{exports}{lacking}")
}

/// Where the functions end up that only a peer has.
fn lacking(export_prefix: &str) -> String {
    format!(
        "#[unsafe(no_mangle)] unsafe extern \"C\" fn {export_prefix}lacking(name: *const std::ffi::c_char) -> i32 {{
            let name = unsafe {{ std::ffi::CStr::from_ptr(name) }}.to_string_lossy();
            guard(&name, &ABI, || Scope::Process, unsupported)
        }}\n"
    )
}

/// The shim, which has the C name so that backtraces show it, and the exports that lead there.
fn entry_point(tables: &Tables, function: &Function, export_prefix: &str) -> (String, String) {
    let name = format!("{}_{}", function.prefix(), function.name);
    let list = |form: &dyn Fn(&Parameter) -> String| {
        Vec::from_iter(function.parameters.iter().map(form)).join(", ")
    };
    let parameters = list(&|it| format!("{}: {}", it.name, c_type(tables, it)));
    let call = call(tables, function);
    let (returns, body) = match function.returns {
        Some(base) => (repr(tables, base), format!("Repr::encode({call})")),
        None => {
            let scope = scope(function);
            let check = function.opening();
            let call = format!("{{ {check}{call} }}");
            ("i32".into(), format!("guard(\"{name}\", &ABI, move || {scope}, move || {call})"))
        }
    };
    let shim = format!(
        "#[inline(never)] pub(super) unsafe extern \"C\" fn {name}({parameters}) -> {returns} \
         {{ unsafe {{ {body} }} }}\n"
    );
    let shim = shim.replace("HandleInt", &format!("HandleInt<api::MPI_{}>", handle_kind(function)));
    let profiling = export_prefix.is_empty().then(|| format!("P{name}"));
    let exported = [format!("{export_prefix}{name}")].into_iter().chain(profiling);
    if !function.has("+fast") {
        return (shim, export(&format!("shims::{name}"), exported));
    }
    // Each name gets its own copy of the fast path, which is short, rather than a jump to it.
    let (row, unchanged) = (function.row, list(&|it| it.name.into()));
    let translated = list(&|it| match it.base {
        "rank" => format!("{}.0", it.name),
        "Datatype" => it.name.into(),
        "Op" | "Win" => format!("{}.decode_quickly()", it.name),
        _ => argument(tables, it),
    });
    let copies = exported.map(|exported| {
        format!(
            "#[unsafe(no_mangle)] unsafe extern \"C\" fn {exported}({parameters}) -> i32 {{ \
             match fast::MPI_{row}({translated}) {{ Some(()) => 0, \
             None => {{ std::hint::cold_path(); unsafe {{ shims::{name}({unchanged}) }} }} }} }}\n"
        )
    });
    (shim, copies.collect())
}

/// The kind of handle that a function converts, if it does. Its `int` may depend on that.
fn handle_kind(function: &Function) -> &'static str {
    let mut types = function.parameters.iter().map(|it| it.base).chain(function.returns);
    types.find(|base| HANDLES.contains(base)).unwrap_or_default()
}

fn call(tables: &Tables, function: &Function) -> String {
    let mut arguments = Vec::from_iter(function.parameters.iter().map(|it| argument(tables, it)));
    if let Some((variant, taken)) = function.form {
        let taken = arguments.split_off(arguments.len() - taken).join(", ");
        let fields = if taken.is_empty() { taken } else { format!("({taken})") };
        arguments.push(format!("api::Form::{variant}{fields}"));
    }
    arguments.extend(function.has("+large").then(|| function.is_large.to_string()));
    arguments.extend(function.has("+abi").then(|| "&ABI".into()));
    format!("api::{}_{}({})", function.prefix(), function.row, arguments.join(", "))
}

/// Whose error handler hears of a failure.
fn scope(function: &Function) -> String {
    if function.name.starts_with("T_") {
        return "Scope::Tool".into();
    }
    let is_io = function.chapter == "I/O" || function.name.starts_with("File_");
    let kinds: &[_] = if is_io { &["File"] } else { &["Comm", "Win", "Session"] };
    let default = if is_io { "Scope::File(api::MPI_FILE_NULL)" } else { "Scope::Process" };
    let owners = || function.parameters.iter().filter(|it| kinds.contains(&it.base));
    match (owners().find(|owner| owner.shape == Shape::Value), owners().next()) {
        (Some(Parameter { base: "Comm", name, .. }), _) => {
            format!("{{ foreign::notice(NAME, {name}.0 as u32); Scope::Comm({name}.decode()) }}")
        }
        (Some(Parameter { base, name, .. }), _) => format!("Scope::{base}({name}.decode())"),
        (None, Some(Parameter { base, name, direction: Direction::InOut, .. })) => {
            format!("Out::optional({name}).map_or({default}, |it| Scope::{base}(it.get()))")
        }
        (None, Some(Parameter { base, .. }))
            if function.parameters.iter().any(|parameter| parameter.name == "errhandler") =>
        {
            format!("Scope::Given(errhandler.decode(), Kind::{base})")
        }
        _ => default.into(),
    }
}

/// The expression that turns a C argument into what the implementation takes.
fn argument(tables: &Tables, parameter: &Parameter) -> String {
    use Direction::{In, InOut, Out};
    use Shape::{Array, Pointer, Value};

    let &Parameter { name, base, shape, direction, is_optional, length, .. } = parameter;
    let named = format!("{name}, \"{name}\"");
    let required = match (base, shape, direction) {
        (_, Value, _) if base.contains("_function") => callback(tables, parameter),
        ("argv", Value, _) => format!("strings({named})"),
        ("words", Value, _) => format!("&|at| word({name}, at)"),
        ("words", ..) => format!("&|list, at| word(word_list({name}, list), at)"),
        (_, Value, _) => format!("{name}.decode()"),
        ("void", ..) => name.into(),
        // `MPI_Get_address` answers with a sentinel's value in the caller's ABI.
        ("choice", ..) if name == "location" => name.into(),
        ("choice", ..) => format!("choice::<This>({name})"),
        ("attachment", _, InOut) => format!("Attachment::<This>::new({name}).decode()"),
        ("char", _, In) => format!("c_str({named})?"),
        ("char", ..) => {
            // Where a parameter gives the room, the implementation applies it.
            let limit = length.filter(|it| it.starts_with("MPI_")).unwrap_or("0");
            format!("Text::new({name}, {limit}, \"{name}\")")
        }
        ("Status", Pointer, In) => format!("{name}.as_ref().ok_or_else(|| null(\"{name}\"))?"),
        ("Status", Pointer, InOut) => format!("{name}.as_mut().ok_or_else(|| null(\"{name}\"))?"),
        (_, Pointer, _) if is_optional => format!("Out::optional({name})"),
        (_, Pointer, _) => format!("Out::new({named})?"),
        (_, Array, In) => format!("Array::new({named})"),
        (_, Array, Out | InOut) => format!("ArrayMut::new({named})"),
    };
    let is_absent = match (base, shape) {
        _ if !is_optional => return required,
        ("Status", _) => format!("This::ignores_status({name}.addr())"),
        ("weight", _) => format!("This::is_unweighted({name}.addr())"),
        _ => format!("{name}.is_null()"),
    };
    let is_bare = shape == Array || base == "char";
    let present = if is_bare { format!("Some({required})") } else { required };
    format!("if {is_absent} {{ None }} else {{ {present} }}")
}

/// Calls the function that makes a closure of a callback, with the types that vary in its family.
fn callback(tables: &Tables, &Parameter { name, base, .. }: &Parameter) -> String {
    let row = tables.callbacks.iter().find(|it| it.row == base).expect("it is a callback type");
    let maker = row.words.iter().find_map(|it| it.strip_prefix('@')).expect("it has a `@name`");
    let varying = row.parameters.iter().find(|it| HANDLES.contains(&it.base) || it.name == "len");
    let varying = varying.map_or(String::new(), |it| match it.base {
        "Count" => "i64".into(),
        base => repr(tables, base),
    });
    format!("callback::{maker}::<This, {varying}>({name})")
}

fn c_type(tables: &Tables, parameter: &Parameter) -> String {
    let &Parameter { base, shape, direction, widens, .. } = parameter;
    let element = match (base, direction) {
        ("int", _) if widens => "NarrowCount<This>".into(),
        ("Aint", _) if widens => "WideCount<This>".into(),
        ("attachment", Direction::Out) => "Attachment<This>".into(),
        _ => repr(tables, base),
    };
    match (shape, direction) {
        (Shape::Value, _) => element,
        (_, Direction::In) => format!("*const {element}"),
        _ => format!("*mut {element}"),
    }
}

/// The Rust type, which implements `Repr`, of one of the table's types.
fn repr(tables: &Tables, base: &'static str) -> String {
    match base {
        "int" | "weight" | "T_cb_safety" | "T_source_order" => "i32",
        "logical" => "Logical",
        "char" => "std::ffi::c_char",
        "double" => "f64",
        "uint64_t" => "u64",
        "void" | "choice" | "attachment" => "u8",
        "address" => "*mut u8",
        "attribute" => "AttributeValue<This>",
        "handle_int" => "HandleInt",
        "range" => "[i32; 3]",
        "Aint" => "isize",
        "Count" | "Offset" => "WideCount<This>",
        "view_start" => "ViewStart<This>",
        "T_pvar_handle" => "PvarHandle<This>",
        "Status" => "Status",
        "File" => "FileHandle",
        "argv" | "words" | "state" => "usize",
        _ if base.contains("_function") || base.starts_with("T_") => "usize",
        _ if tables.is_kind(base) => return type_name(base),
        _ => return format!("Handle<api::MPI_{base}>"),
    }
    .into()
}
