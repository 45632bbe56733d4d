//! Writes `mpi.h`.

use super::table::{Constant, Function, HANDLES, Parameter, Shape};

const OPENING: &str = r#"/* Farside's header for the MPI 5.0 standard ABI. Generated: do not edit. */
#ifndef MPI_H_ABI
#define MPI_H_ABI

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef intptr_t MPI_Aint;
typedef int64_t MPI_Offset;
typedef int64_t MPI_Count;

typedef struct {
    int MPI_SOURCE;
    int MPI_TAG;
    int MPI_ERROR;
    int MPI_internal[5];
} MPI_Status;

"#;

const CLOSING: &str = "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n";

const TOOL_HANDLES: [&str; 6] =
    ["enum", "cvar_handle", "pvar_handle", "pvar_session", "event_registration", "event_instance"];

pub fn generate(constants: &[Constant], callbacks: &[Function], functions: &[Function]) -> String {
    let mut text = String::from(OPENING);
    for kind in HANDLES {
        text += &format!("typedef struct MPI_ABI_{kind} *MPI_{kind};\n");
    }
    for kind in TOOL_HANDLES {
        text += &format!("typedef struct MPI_ABI_T_{kind} *MPI_T_{kind};\n");
    }
    for group in constants.chunk_by(|a, b| a.c_type == b.c_type) {
        text += &format!("\n{}", definitions(group));
    }
    text += "\n";
    for callback in callbacks {
        text += &format!("typedef {};\n", prototype("MPI", callback));
        if let Some(kind) = callback.name.strip_suffix("_errhandler_function") {
            text += &format!("typedef MPI_{} MPI_{kind}_errhandler_fn;\n", callback.name);
        }
    }
    for prefix in ["MPI", "PMPI"] {
        for chapter in functions.chunk_by(|a, b| a.chapter == b.chapter) {
            text += &format!("\n/* {} */\n", chapter[0].chapter);
            text.extend(chapter.iter().map(|function| prototype(prefix, function) + ";\n"));
        }
    }
    text + CLOSING
}

/// The definitions of constants that have one type.
fn definitions(group: &[Constant]) -> String {
    if let Some(tag) = group[0].c_type.strip_prefix("enum ") {
        let members: Vec<_> =
            group.iter().map(|c| format!("    {} = {}", c.name, c.value)).collect();
        return format!("typedef enum {tag} {{\n{}\n}} {tag};\n", members.join(",\n"));
    }
    let define = |Constant { c_type, name, value }: &Constant| match *c_type {
        "int" if value.starts_with('-') => format!("#define {name} ({value})\n"),
        "int" => format!("#define {name} {value}\n"),
        _ => format!("#define {name} (({c_type}){value})\n"),
    };
    group.iter().map(define).collect()
}

fn prototype(prefix: &str, function: &Function) -> String {
    let mut parameters: Vec<_> = function.parameters.iter().map(declaration).collect();
    if function.variadic {
        parameters.push("...".into());
    } else if parameters.is_empty() {
        parameters.push("void".into());
    }
    let returns = type_name(function.returns.unwrap_or("int"));
    format!("{returns}{prefix}_{}({})", function.name, parameters.join(", "))
}

fn declaration(&Parameter { name, base, shape, nullable, .. }: &Parameter) -> String {
    let base = match base {
        "range" => return format!("int {name}[][3]"),
        _ => type_name(base),
    };
    // An array that may be a sentinel is declared as a pointer, or GCC warns about its size.
    match (shape, nullable) {
        (Shape::Value, _) => format!("{base}{name}"),
        (Shape::Const, _) | (Shape::ConstArray, true) => format!("const {base}*{name}"),
        (Shape::Pointer, _) | (Shape::Array, true) => format!("{base}*{name}"),
        (Shape::ConstArray, false) => format!("const {base}{name}[]"),
        (Shape::Array, false) => format!("{base}{name}[]"),
    }
}

/// A type, ready for a name to follow.
fn type_name(base: &str) -> String {
    match base {
        "char" | "double" | "int" | "void" => format!("{base} "),
        "address" => "void ".into(),
        "argv" => "char **".into(),
        _ if base.contains("_function") => format!("MPI_{base} *"),
        _ => format!("MPI_{base} "),
    }
}
