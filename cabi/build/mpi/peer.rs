//! Writes the generated parts of a library that goes by MPICH's or Open MPI's name.

use super::table::{Constant, Function, HANDLES, Tables};
use crate::export::jump;

/// Names that MPI 3 removed, for functions that live on. `peers/common.h` has those that changed.
const REMOVED: [(&str, &str); 6] = [
    ("Get_address", "Address"),
    ("Comm_create_errhandler", "Errhandler_create"),
    ("Comm_get_errhandler", "Errhandler_get"),
    ("Comm_set_errhandler", "Errhandler_set"),
    ("Type_create_hindexed", "Type_hindexed"),
    ("Type_create_hvector", "Type_hvector"),
];

/// The names of a function in C, without those for profiling.
fn names(function: &Function) -> Vec<String> {
    let name = function.name.as_str();
    let mut names = vec![format!("{}_{name}", function.prefix())];
    names.extend(REMOVED.iter().filter(|it| it.0 == name).map(|it| format!("MPI_{}", it.1)));
    // Open MPI 4 has the persistent collectives as an extension.
    if matches!(function.form, Some(("Persistent", _))) && !function.is_large {
        names.push(format!("MPIX_{name}"));
    }
    names
}

/// Assembly with a jump for each function.
pub fn jumps(tables: &Tables, export_prefix: &str) -> String {
    let function = |function: &Function| {
        let names = names(function);
        let all = Vec::from_iter(names.iter().flat_map(|name| [name.clone(), format!("P{name}")]));
        jump(&format!("{export_prefix}{}", names[0]), &all)
    };
    tables.functions.iter().map(function).collect()
}

/// Those of a peer's own functions that the table does not have.
pub fn still_lacking<'a>(tables: &Tables, lacking: &'a str) -> Vec<&'a str> {
    let ours = Vec::from_iter(tables.functions.iter().flat_map(names));
    lacking.split_whitespace().filter(|name| ours.iter().all(|it| it != name)).collect()
}

/// C for the functions that only raise an error.
pub fn refusals(lacking: &[&str], export_prefix: &str) -> String {
    let mut text = format!("int {export_prefix}lacking(const char *name);\n");
    for name in lacking {
        text += &format!("int {name}(void) {{ return {export_prefix}lacking(\"{name}\"); }}\n");
        if name.starts_with("MPI") {
            text += &format!("int P{name}(void) __attribute__((alias(\"{name}\")));\n");
        }
    }
    text
}

/// C for the objects whose addresses are named handles, if the ABI has such. The constructor hands
/// them over in the order of `NAMED_HANDLES`.
pub fn objects(constants: &[Constant], export_prefix: &str) -> String {
    let (mut text, mut known) = (String::new(), String::new());
    for Constant { c_type, value, .. } in constants {
        let Some((_, object)) = value.split_once('@') else { continue };
        let kind = c_type.rsplit('_').next().expect("a split is never empty");
        // The loader warns of a copy relocation whose object has grown.
        let size = match kind {
            "Op" => 2048,
            "File" => 1536,
            "Errhandler" => 1024,
            "Comm" | "Datatype" | "Session" | "Win" => 512,
            _ => 256,
        };
        // C lets a definition without a value be repeated, as that of a handle with two names is.
        text += &format!("_Alignas(16) char {object}[{size}];\n");
        if c_type.strip_prefix("MPI_").is_some_and(|kind| HANDLES.contains(&kind)) {
            known += &format!("{object},\n");
        }
    }
    if !known.is_empty() {
        text += &format!(
            "void {export_prefix}register(void *const *objects);
             __attribute__((constructor)) static void hand_over(void) {{
                 static void *const objects[] = {{\n{known}}};
                 {export_prefix}register(objects);
             }}\n"
        );
    }
    text
}
