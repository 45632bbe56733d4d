//! The Rust side: constants, and a shim for each function that names the call and passes it on.

use super::table::{Constant, Function, Type};
use crate::export::export;

pub fn constants(constants: &[Constant]) -> String {
    let define = |it: &Constant| format!("pub const {}: c_int = {};\n", it.name, it.value);
    constants.iter().map(define).collect()
}

pub fn entry_point(function: &Function, types: &[Type]) -> String {
    let Function { name, result, parameters, body, extra, .. } = function;
    let shim = format!("farside_{name}");
    let exports = export(&shim, [name, &format!("p{name}")]);
    let mut c_types = parameters.iter().map(|(c_type, _)| c_type).chain([result]);
    if c_types.any(|c_type| c_type == "long double") {
        // Rust cannot pass one by value, so this shim is in long_double.c.
        return format!("unsafe extern \"C\" {{ fn {shim}(); }}\n{exports}");
    }

    let names = function.parameter_names();
    let (context, passed) = match function.is_on_context {
        true => (names[0], &names[1..]),
        false => ("Handle::DEFAULT", &names[..]),
    };
    let call = format!("Call {{ name: &\"{name}\", context: {context} }}");
    let arguments = [&[call.as_str()], passed, &[extra]].concat().join(", ");
    let signature = signature(function, types);
    format!("unsafe extern \"C\" fn {shim}{signature} {{ {body}({arguments}) }}\n") + &exports
}

/// Its parameters and result in Rust.
pub fn signature(function: &Function, types: &[Type]) -> String {
    let rust = |c_type: &str| rust_type(c_type, function, types);
    let declared = function.parameters.iter().map(|(c, name)| format!("{name}: {}", rust(c)));
    let result = if function.result == "void" { "()".into() } else { rust(&function.result) };
    format!("({}) -> {result}", Vec::from_iter(declared).join(", "))
}

fn rust_type(c_type: &str, function: &Function, types: &[Type]) -> String {
    if let Some(pointee) = c_type.strip_suffix(" *") {
        return match pointee.strip_prefix("const ") {
            Some(pointee) => format!("*const {}", rust_type(pointee, function, types)),
            None => format!("*mut {}", rust_type(pointee, function, types)),
        };
    }
    match c_type {
        "void" => function.rust_type,
        "shmem_ctx_t" => "Handle<Context>",
        "shmem_team_t" => "Handle<Team>",
        "shmem_team_config_t" => "TeamConfig",
        "shmem_ctx_session_config_t" => "c_void",
        _ => match types.iter().find(|it| it.c == c_type) {
            Some(found) => found.rust,
            None => panic!("{} has a parameter of the unknown type {c_type}", function.name),
        },
    }
    .into()
}
