//! Writes the Rust side: the constants and callback types, and a shim for each C function.

use super::Implementations;
use super::table::{Constant, Function, HANDLES, Parameter, Shape};
use crate::export::export;

pub fn vocabulary(constants: &[Constant], callbacks: &[Function]) -> String {
    let mut text = String::new();
    for Constant { c_type, name, value } in constants {
        let is_handle = HANDLES.iter().any(|kind| c_type.strip_prefix("MPI_") == Some(kind));
        let (rust_type, value) = match *c_type {
            "int" => ("c_int", value.to_string()),
            "void *" => ("*mut u8", format!("std::ptr::without_provenance_mut({value})")),
            "int *" => ("usize", value.to_string()),
            _ if is_handle => (*c_type, format!("Handle::from_raw({value})")),
            _ => continue,
        };
        text += &format!("pub const {name}: {rust_type} = {value};\n");
    }
    for callback in callbacks {
        let mut parameters: Vec<_> = callback.parameters.iter().map(raw_type).collect();
        parameters.extend(callback.variadic.then(|| "...".into()));
        let (name, parameters, returns) =
            (&callback.name, parameters.join(", "), returns(callback));
        text +=
            &format!("pub type MPI_{name} = unsafe extern \"C\" fn({parameters}) -> {returns};\n");
    }
    text
}

/// The rows in `express` try their express lane first.
pub fn entry_points(functions: &[Function], written: &Implementations, express: &[&str]) -> String {
    let mut text = String::new();
    for function in functions {
        let name = &function.name;
        let declare =
            |parameter: &Parameter| format!("{}: {}", parameter.name, raw_type(parameter));
        let parameters: Vec<_> = function.parameters.iter().map(declare).collect();
        let body = match written.get(function.row) {
            Some(module) => implemented(function, module),
            None if name.starts_with("T_") => format!("tools::refuse({})", refusal(function)),
            None => format!("unsupported(\"MPI_{name}\", {})", scope(function)),
        };
        text += &format!(
            "#[inline(never)] unsafe extern \"C\" fn shim_{name}({}) -> {} {{ unsafe {{ {body} }} }}\n",
            parameters.join(", "),
            returns(function)
        );
        let exported = [&*format!("MPI_{name}"), &format!("PMPI_{name}")];
        text += &match express.contains(&function.row) {
            true => exported.map(|it| express_entry(function, it, &parameters.join(", "))).concat(),
            false => export(&format!("shim_{name}"), exported),
        };
    }
    text
}

/// Each name gets its own copy of the lane, which is short, rather than a jump to it.
fn express_entry(function: &Function, exported: &str, parameters: &str) -> String {
    let list =
        |form: fn(&Parameter) -> String| Vec::from_iter(function.parameters.iter().map(form));
    let (converted, raw) = (list(argument).join(", "), list(|it| it.name.into()).join(", "));
    format!(
        "#[unsafe(no_mangle)] unsafe extern \"C\" fn {exported}({parameters}) -> c_int {{ \
         match crate::mpi::window::express::MPI_{}({converted}) {{ Some(()) => MPI_SUCCESS, \
         None => {{ std::hint::cold_path(); unsafe {{ shim_{}({raw}) }} }} }} }}\n",
        function.row, function.name
    )
}

fn implemented(function: &Function, module: &str) -> String {
    let mut arguments: Vec<_> = function.parameters.iter().map(argument).collect();
    if let Some((variant, taken)) = function.form {
        let taken = arguments.split_off(arguments.len() - taken).join(", ");
        let fields = if taken.is_empty() { taken } else { format!("({taken})") };
        arguments.push(format!("crate::mpi::collective::Form::{variant}{fields}"));
    }
    arguments.extend(function.large.map(|large| large.to_string()));
    let call = format!("{module}::MPI_{}({})", function.row, arguments.join(", "));
    match function.returns {
        Some(_) => call,
        None => {
            format!("guard(\"MPI_{}\", move || {}, move || {call})", function.name, scope(function))
        }
    }
}

/// Whose error handler hears of a failure.
fn scope(function: &Function) -> String {
    if function.name.starts_with("T_") {
        return "Scope::Tool".into();
    } else if function.chapter == "I/O" || function.name.starts_with("File_") {
        return "Scope::File".into();
    }
    let owners =
        || function.parameters.iter().filter(|p| matches!(p.base, "Comm" | "Win" | "Session"));
    match (owners().find(|owner| owner.shape == Shape::Value), owners().next()) {
        (Some(Parameter { base, name, .. }), _) => format!("Scope::{base}({name})"),
        // A handle that is passed alone and by address is about to be freed.
        (None, Some(Parameter { base, name, .. }))
            if function.parameters.len() == 1 && *name != "parent" =>
        {
            format!("{name}.as_ref().map_or(Scope::Process, |handle| Scope::{base}(*handle))")
        }
        (None, Some(Parameter { base, .. }))
            if function.parameters.iter().any(|parameter| parameter.name == "errhandler") =>
        {
            format!("Scope::Given(errhandler, MPI_{base}::NULL.raw())")
        }
        _ => "Scope::Process".into(),
    }
}

/// What a call of the tool interface answers, given that there are no variables or events.
fn refusal(function: &Function) -> &'static str {
    match function.parameters.first() {
        Some(Parameter { base: "char", .. }) => "MPI_T_ERR_INVALID_NAME",
        Some(Parameter { base: "int", .. }) => "MPI_T_ERR_INVALID_INDEX",
        Some(Parameter { base: "T_pvar_session", shape: Shape::Value, .. }) => {
            "MPI_T_ERR_INVALID_SESSION"
        }
        Some(Parameter { base: "T_pvar_session", .. }) => "MPI_T_ERR_NOT_SUPPORTED",
        _ => "MPI_T_ERR_INVALID_HANDLE",
    }
}

/// The expression that turns a C argument into what the implementation takes. `args.rs` lists them.
fn argument(&Parameter { name, base, shape, nullable, widens }: &Parameter) -> String {
    match (shape, base) {
        (Shape::Value, _) if widens => format!("{name} as i64"),
        (Shape::Value, _) | (_, "void") => name.into(),
        (Shape::Const, "char") => format!("c_str({name}, \"{name}\")?"),
        (Shape::Const, _) => format!("&Out::new({name}.cast_mut(), \"{name}\")?.get()"),
        (Shape::Pointer, "char") => format!("Text::new({name}, \"{name}\")"),
        (Shape::Pointer, _) if widens => format!("OutCount::new({name}, \"{name}\")?"),
        (Shape::Pointer, _) if nullable => format!("Out::optional({name})"),
        (Shape::Pointer, _) => format!("Out::new({name}, \"{name}\")?"),
        (Shape::ConstArray, _) if widens => format!("Counts::new({name}, \"{name}\")"),
        (Shape::ConstArray, _) => format!("Array::new({name}, \"{name}\")"),
        (Shape::Array, _) => format!("ArrayMut::new({name}, \"{name}\")"),
    }
}

fn returns(function: &Function) -> String {
    match function.returns {
        Some("void") => "()".into(),
        other => base_type(other.unwrap_or("int")),
    }
}

fn raw_type(parameter: &Parameter) -> String {
    let pointer = match parameter.shape {
        Shape::Value => "",
        Shape::Const | Shape::ConstArray => "*const ",
        Shape::Pointer | Shape::Array => "*mut ",
    };
    format!("{pointer}{}", base_type(parameter.base))
}

fn base_type(base: &str) -> String {
    match base {
        "int" | "T_cb_safety" | "T_source_order" => "c_int".into(),
        "char" => "c_char".into(),
        "double" => "f64".into(),
        "void" => "u8".into(),
        "address" => "*mut u8".into(),
        "argv" => "*mut *mut c_char".into(),
        "range" => "[c_int; 3]".into(),
        "Aint" => "isize".into(),
        "Count" | "Offset" => "i64".into(),
        _ if base.contains("_function") => format!("Callback<MPI_{base}>"),
        _ if base.starts_with("T_") => "usize".into(),
        _ => format!("MPI_{base}"),
    }
}
