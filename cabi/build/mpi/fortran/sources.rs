//! Writes `mpif.h`, and the source of the modules, which `mpifort` compiles with the user's compiler.

use std::collections::BTreeMap;

use super::declarations::{self, Dummy, interface_body, plain};
use super::procedure::{Interface, functions};
use crate::mpi::table::{Constant, HANDLES, Tables};

/// The sentinels that are integers in all bindings. The last fills their block to its 64 bytes.
const SENTINELS: [&str; 6] = [
    "MPI_BOTTOM",
    "MPI_IN_PLACE",
    "MPI_BUFFER_AUTOMATIC",
    "MPI_UNWEIGHTED(1)",
    "MPI_WEIGHTS_EMPTY(1)",
    "MPI_ERRCODES_IGNORE(11)",
];

/// It keeps the layout of a common block under `-fdefault-integer-8`.
const INTEGER: &str = "integer(MPI_INTEGER_KIND)";

/// Lines that are good in fixed and in free form.
fn statements(lines: &[String]) -> String {
    lines
        .iter()
        .map(|line| format!("      {line}\n"))
        .inspect(|it| assert!(it.len() <= 73))
        .collect()
}

fn parameter(kind: &str, name: &str, value: &str) -> String {
    statements(&[format!("{kind} {name}"), format!("parameter ({name} = {value})")])
}

/// The library defines the block too, and so knows the variables' addresses.
fn common_block(block: &str, kind: &str, variables: &[&str]) -> String {
    let declare = |variable: &&str| {
        let name = variable.split('(').next().unwrap_or(variable);
        statements(&[format!("{kind} {variable}"), format!("common /farside_{block}/ {name}")])
    };
    String::from_iter(variables.iter().map(declare))
        + &statements(&[format!("save /farside_{block}/")])
}

fn decimal(value: &str) -> String {
    let hexadecimal = value.strip_prefix("0x").and_then(|it| i32::from_str_radix(it, 16).ok());
    hexadecimal.map_or(value.into(), |value| value.to_string())
}

/// The constants and sentinels that are the same in all three bindings.
fn shared_constants(constants: &[Constant]) -> String {
    let mut text = String::new();
    for (name, value) in [("INTEGER", "4"), ("ADDRESS", "8"), ("OFFSET", "8"), ("COUNT", "8")] {
        text += &parameter("integer", &format!("MPI_{name}_KIND"), value);
    }
    for &Constant { c_type, name, value } in constants {
        let number = || value.parse::<i32>().expect("it is decimal");
        text += &match (c_type, name.strip_prefix("MPI_F_")) {
            _ if name.starts_with("MPI_T_") => continue,
            ("int", Some("STATUS_SIZE")) => parameter("integer", "MPI_STATUS_SIZE", value),
            ("int", Some(field)) => {
                parameter("integer", &format!("MPI_{field}"), &(number() + 1).to_string())
            }
            // C's limits count a terminator.
            ("int", _) if name.starts_with("MPI_MAX_") => {
                parameter("integer", name, &(number() - 1).to_string())
            }
            ("int", _) => parameter("integer", name, value),
            ("MPI_Offset", _) => parameter("integer(MPI_OFFSET_KIND)", name, value),
            _ => continue,
        };
    }
    // MPI 3.0 removed these. Old programs compare a combiner with them, and none is ever equal.
    for (name, value) in [("HVECTOR", "-1"), ("HINDEXED", "-2"), ("STRUCT", "-3")] {
        text += &parameter("integer", &format!("MPI_COMBINER_{name}_INTEGER"), value);
    }
    text + &common_block("sentinels", INTEGER, &SENTINELS)
        + &common_block("argv", "character", &["MPI_ARGV_NULL(1)", "MPI_ARGVS_NULL(1, 63)"])
}

/// The constants and sentinels whose types `mpi_f08` changes.
fn typed_constants(constants: &[Constant], is_f08: bool) -> String {
    let mut text = String::new();
    for &Constant { c_type, name, value } in constants {
        let is_handle = HANDLES.iter().any(|&kind| c_type.strip_prefix("MPI_") == Some(kind));
        let callback = c_type.strip_suffix(" *").filter(|it| it.contains("_function"));
        text += &match (callback, is_f08) {
            (None, _) if !is_handle => continue,
            (None, true) => {
                format!("  type({c_type}), parameter :: {name} = {c_type}({})\n", decimal(value))
            }
            (None, false) => parameter("integer", name, &decimal(value)),
            (Some(callback), true) if !is_mpi_1(callback) => {
                format!("  procedure({callback}) :: {name}\n")
            }
            (Some(callback), false) if !callback.ends_with("_c") => {
                statements(&[format!("external {name}")])
            }
            _ => continue,
        };
    }
    let truth = if is_f08 { ".true." } else { ".false." };
    text += &parameter("logical", "MPI_SUBARRAYS_SUPPORTED", truth);
    text += &parameter("logical", "MPI_ASYNC_PROTECTS_NONBLOCKING", truth);
    text + &if is_f08 {
        let statuses = ["MPI_STATUS_IGNORE", "MPI_STATUSES_IGNORE(1)"];
        common_block("f08_statuses", "type(MPI_Status)", &statuses)
    } else {
        let statuses =
            ["MPI_STATUS_IGNORE(MPI_STATUS_SIZE)", "MPI_STATUSES_IGNORE(MPI_STATUS_SIZE,1)"];
        common_block("statuses", INTEGER, &statuses)
    }
}

fn is_mpi_1(callback: &str) -> bool {
    ["Copy_function", "Delete_function"].contains(&callback.trim_start_matches("MPI_"))
}

pub fn header(constants: &[Constant]) -> String {
    let mut text =
        String::from("! Farside's mpif.h, for fixed or free form. Generated: do not edit.\n");
    text += &(shared_constants(constants) + &typed_constants(constants, false));
    let (time, address) = ("real(8)", "integer(MPI_ADDRESS_KIND)");
    for (name, kind) in
        [("WTIME", time), ("WTICK", time), ("AINT_ADD", address), ("AINT_DIFF", address)]
    {
        let names = format!("MPI_{name}, PMPI_{name}");
        text += &statements(&[format!("{kind} {names}"), format!("external {names}")]);
    }
    text
}

/// The procedures of one module.
#[derive(Default)]
struct Procedures {
    bodies: String,
    /// The profiling names, which borrow the interfaces.
    profiling: String,
    /// The specific procedures of each generic name.
    generics: BTreeMap<String, Vec<String>>,
}

impl Procedures {
    fn add(&mut self, generic: Option<&str>, name: &str, dummies: &[Dummy], result: Option<&str>) {
        self.bodies += &interface_body(name, dummies, result);
        if generic == Some(name) {
            // flang lets only an interface body share its name with a generic.
            self.bodies += &interface_body(&format!("P{name}"), dummies, result);
        } else {
            self.profiling += &format!("  procedure({name}) :: P{name}\n");
        }
        for (generic, prefix) in generic.iter().flat_map(|it| [(it, ""), (it, "P")]) {
            let specifics = self.generics.entry(format!("{prefix}{generic}")).or_default();
            specifics.push(format!("{prefix}{name}"));
        }
    }

    /// The procedures that have no row in the table.
    fn add_special(&mut self, interface: Interface) {
        let (ierror, is_f08) = (declarations::ierror(interface), interface != Interface::Mpif);
        let mut add = |name: &str, suffix, dummies: &[Dummy]| match is_f08 {
            true => self.add(Some(name), &format!("{name}{suffix}"), dummies, None),
            false => self.add(None, name, dummies, None),
        };
        let buffer = match is_f08 {
            true => plain("type(*), asynchronous", "buf(..)"),
            false => declarations::unchecked_buffer("buf"),
        };
        add("MPI_F_sync_reg", "_f08ts", &[buffer]);
        let array = plain("integer", "f_status(MPI_STATUS_SIZE)");
        let record = plain("type(MPI_Status)", "f08_status");
        add("MPI_Status_f2f08", "_f08", &[array.clone(), record.clone(), ierror.clone()]);
        add("MPI_Status_f082f", "_f08", &[record, array, ierror]);
    }

    fn text(&self) -> String {
        let generic = |(name, specifics): (&String, &Vec<String>)| {
            format!("  interface {name}\n    procedure {}\n  end interface\n", specifics.join(", "))
        };
        let generics = String::from_iter(self.generics.iter().map(generic));
        format!("  interface\n{}  end interface\n{}{generics}", self.bodies, self.profiling)
    }
}

fn mpi_procedures(tables: &Tables) -> String {
    let mut procedures = Procedures::default();
    for function in functions(tables).filter(|it| !it.is_twin()) {
        let name = function.specific_name(Interface::Mpif);
        let generic = function.has_cptr().then_some(&*name);
        let dummies = |cptr| declarations::dummies(function, Interface::Mpif, cptr);
        procedures.add(generic, &name, &dummies(false), declarations::result(function));
        if function.has_cptr() {
            procedures.add(generic, &format!("{name}_cptr"), &dummies(true), None);
        }
    }
    procedures.add_special(Interface::Mpif);
    procedures.text()
}

fn f08_procedures(tables: &Tables) -> String {
    let mut procedures = Procedures::default();
    for function in functions(tables) {
        let Some(interface) = function.interfaces(true).find(|&it| it != Interface::Mpif) else {
            continue;
        };
        // A generic name cannot tell two kinds of callback apart, nor an address from a count.
        let has_callback = function.parameters.iter().any(|it| it.is_callback());
        let name = if has_callback { &function.name } else { function.name.trim_end_matches("_c") };
        let mut narrow =
            functions(tables).filter(|it| it.name == name).flat_map(|it| &it.parameters);
        if function.is_large && !narrow.any(|it| it.widens && it.base == "int") {
            continue;
        }
        procedures.add(
            Some(&format!("{}_{name}", function.prefix())),
            &function.specific_name(interface),
            &declarations::dummies(function, interface, true),
            declarations::result(function),
        );
    }
    procedures.add_special(Interface::F08);
    procedures.text()
}

/// The types of handles, their comparisons' interfaces, and the comparisons.
fn handle_types() -> (String, String) {
    let (mut declarations, mut procedures) = (String::new(), String::new());
    for kind in HANDLES {
        declarations +=
            &format!("  type, bind(C) :: MPI_{kind}\n    integer(c_int) :: MPI_VAL\n  end type\n");
        for (operator, word) in [("==", "eq"), ("/=", "ne")] {
            let name = format!("farside_{kind}_{word}");
            declarations += &format!(
                "  interface operator({operator})\n    module procedure {name}\n  end interface\n  \
                 private :: {name}\n"
            );
            procedures += &format!(
                "  elemental logical function {name}(a, b)\n    \
                 type(MPI_{kind}), intent(in) :: a, b\n    \
                 {name} = a%MPI_VAL {operator} b%MPI_VAL\n  end function\n"
            );
        }
    }
    (declarations, procedures)
}

/// The names that Open MPI keeps in modules of their own.
fn extensions(tables: &Tables, constants: &[Constant]) -> String {
    let procedures =
        functions(tables).filter(|it| it.is_extension()).map(|it| format!("MPIX_{}", it.name));
    let constants =
        constants.iter().filter(|it| it.name.starts_with("MPIX_") && it.c_type == "int");
    Vec::from_iter(procedures.chain(constants.map(|it| it.name.into()))).join(", &\n    ")
}

pub fn modules(tables: &Tables, constants: &[Constant]) -> String {
    let callbacks =
        tables.callbacks.iter().filter(|it| !it.row.starts_with("T_") && !is_mpi_1(it.row));
    let (types, comparisons) = handle_types();
    [
        ("@SHARED_CONSTANTS@\n", shared_constants(constants)),
        ("@HANDLE_TYPES@\n", types),
        ("@COMPARISONS@\n", comparisons),
        ("@MPI_CONSTANTS@\n", typed_constants(constants, false)),
        ("@MPI_PROCEDURES@\n", mpi_procedures(tables)),
        ("@CALLBACKS@\n", callbacks.map(declarations::callback).collect()),
        ("@F08_CONSTANTS@\n", typed_constants(constants, true)),
        ("@F08_PROCEDURES@\n", f08_procedures(tables)),
        ("@EXTENSIONS@", extensions(tables, constants)),
    ]
    .iter()
    .fold(
        include_str!("../../../include/mpi_modules.F90.in").into(),
        |text: String, (mark, part)| text.replace(mark, part),
    )
}
