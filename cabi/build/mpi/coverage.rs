//! Writes the page that says which functions are implemented.

use super::table::Function;

const INTRODUCTION: &str = "# MPI coverage

The library exports every function of MPI 5.0, so any program links. One that is not implemented
raises `MPI_ERR_UNSUPPORTED_OPERATION` through the error handler.

This page is generated from the same table as the code. Large-count, nonblocking and persistent
forms each count as a function.

| Chapter | Functions | Implemented |
|---|---:|---:|
";

pub fn generate(functions: &[Function]) -> String {
    let functions = Vec::from_iter(functions.iter().filter(|it| !it.is_extension()).cloned());
    let mut table = String::from(INTRODUCTION);
    let mut lists = String::from("\n## Not implemented\n");
    let is_missing = |function: &&Function| function.has("+unsupported");
    for chapter in functions.chunk_by(|a, b| a.chapter == b.chapter) {
        let missing: Vec<_> =
            chapter.iter().filter(is_missing).map(|f| format!("`MPI_{}`", f.name)).collect();
        let (title, all) = (chapter[0].chapter, chapter.len());
        table += &format!("| {title} | {all} | {} |\n", all - missing.len());
        if !missing.is_empty() {
            let lines: Vec<_> = missing.chunks(3).map(|names| names.join(", ")).collect();
            lists += &format!("\n### {title}\n\n{}\n", lines.join(",\n"));
        }
    }
    let implemented = functions.len() - functions.iter().filter(is_missing).count();
    table + &format!("| All | {} | {implemented} |\n", functions.len()) + &lists
}
