//! Writes `mpi.h`.

use super::table::{Constant, Direction, Function, HANDLES, Parameter, Shape, Tables};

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

/* Fortran's default INTEGER, its TYPE(MPI_Status), and its sentinels for statuses. */
typedef int MPI_Fint;

typedef struct {
    MPI_Fint MPI_SOURCE;
    MPI_Fint MPI_TAG;
    MPI_Fint MPI_ERROR;
    MPI_Fint MPI_internal[5];
} MPI_F08_status;

extern MPI_Fint farside_statuses_[2][8];
extern MPI_F08_status farside_f08_statuses_[2];
#define MPI_F_STATUS_IGNORE (&farside_statuses_[0][0])
#define MPI_F_STATUSES_IGNORE (&farside_statuses_[1][0])
#define MPI_F08_STATUS_IGNORE (&farside_f08_statuses_[0])
#define MPI_F08_STATUSES_IGNORE (&farside_f08_statuses_[1])

"#;

const CLOSING: &str = r#"
#ifdef __cplusplus
}
#endif

/* Programs for MPICH expect its extensions here. */
#include "mpi-ext.h"

#endif
"#;

const TOOL_HANDLES: [&str; 6] =
    ["enum", "cvar_handle", "pvar_handle", "pvar_session", "event_registration", "event_instance"];

pub fn generate(tables: &Tables, constants: &[Constant]) -> String {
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
    for callback in &tables.callbacks {
        text += &format!("typedef {};\n", prototype(tables, "MPI", callback));
        if let Some(kind) = callback.name.strip_suffix("_errhandler_function") {
            text += &format!("typedef MPI_{} MPI_{kind}_errhandler_fn;\n", callback.name);
        }
    }
    let chapters = tables.functions.chunk_by(|a, b| a.chapter == b.chapter);
    for prefix in ["MPI", "PMPI"] {
        for chapter in chapters.clone().filter(|chapter| !chapter[0].is_extension()) {
            text += &format!("\n/* {} */\n", chapter[0].chapter);
            text.extend(chapter.iter().map(|function| prototype(tables, prefix, function) + ";\n"));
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

fn prototype(tables: &Tables, prefix: &str, function: &Function) -> String {
    let mut parameters: Vec<_> =
        function.parameters.iter().map(|it| declaration(tables, it)).collect();
    if function.has("...") {
        parameters.push("...".into());
    } else if parameters.is_empty() {
        parameters.push("void".into());
    }
    let returns = type_name(tables, function.returns.unwrap_or("int"));
    format!("{returns}{prefix}_{}({})", function.name, parameters.join(", "))
}

fn declaration(tables: &Tables, parameter: &Parameter) -> String {
    let &Parameter { name, base, shape, direction, is_optional, .. } = parameter;
    let base = match (base, shape) {
        ("range", _) => return format!("int {name}[][3]"),
        ("attribute" | "state", Shape::Value) => return format!("void *{name}"),
        ("Status", _) if name == "f_status" => "MPI_Fint ".into(),
        ("Status", _) if name == "f08_status" => "MPI_F08_status ".into(),
        _ => type_name(tables, base),
    };
    let qualifier = if direction == Direction::In { "const " } else { "" };
    match shape {
        Shape::Value => format!("{base}{name}"),
        // An array that may be a sentinel is declared as a pointer, or GCC warns about its size.
        Shape::Array if !is_optional => format!("{qualifier}{base}{name}[]"),
        _ => format!("{qualifier}{base}*{name}"),
    }
}

/// A type, ready for a name to follow.
fn type_name(tables: &Tables, base: &'static str) -> String {
    match base {
        "char" | "double" | "int" | "void" => format!("{base} "),
        "address" | "attachment" | "attribute" | "choice" => "void ".into(),
        "logical" | "weight" | "handle_int" => "int ".into(),
        "view_start" => "MPI_Offset ".into(),
        "argv" | "words" => "char **".into(),
        _ if tables.is_kind(base) => "int ".into(),
        _ if base.contains("_function") => format!("MPI_{base} *"),
        _ => format!("MPI_{base} "),
    }
}
