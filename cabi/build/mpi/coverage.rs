//! Writes the page that counts the functions.

use super::table::Function;

const INTRODUCTION: &str = "# MPI coverage

The library implements every function of MPI 5.0. This page is generated from the same table as the
code. Large-count, nonblocking and persistent forms each count as a function.

| Chapter | Functions |
|---|---:|
";

pub fn generate(functions: &[Function]) -> String {
    let functions = Vec::from_iter(functions.iter().filter(|it| !it.is_extension()));
    let chapters = functions.chunk_by(|a, b| a.chapter == b.chapter);
    let rows =
        String::from_iter(chapters.map(|it| format!("| {} | {} |\n", it[0].chapter, it.len())));
    format!("{INTRODUCTION}{rows}| All | {} |\n", functions.len())
}
