//! Reads the tables. The head of `table/mpi_functions.txt` gives their format.

type Text = &'static str;

/// The kinds of handle.
pub const HANDLES: [Text; 11] = [
    "Comm",
    "Datatype",
    "Errhandler",
    "File",
    "Group",
    "Info",
    "Message",
    "Op",
    "Request",
    "Session",
    "Win",
];

/// How a parameter is passed.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Value,
    Const,
    Pointer,
    ConstArray,
    Array,
}

#[derive(Clone, Copy)]
pub struct Parameter {
    pub name: Text,
    pub base: Text,
    pub shape: Shape,
    pub nullable: bool,
    /// Whether the type differs between a function and its large-count twin.
    pub widens: bool,
}

/// One C function. A row of the table yields up to six.
#[derive(Clone)]
pub struct Function {
    pub chapter: Text,
    /// The name of the row, and so of the implementation.
    pub row: Text,
    /// The C name, without `MPI_`.
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub variadic: bool,
    /// What it returns, unless that is an error code.
    pub returns: Option<Text>,
    /// For a collective, the variant of `Form` and how many of the last parameters that takes.
    pub form: Option<(Text, usize)>,
    /// Whether this is the large-count twin, if the implementation needs to know.
    pub large: Option<bool>,
}

pub struct Constant {
    pub c_type: Text,
    pub name: Text,
    pub value: Text,
}

/// Each row's heading and words.
fn rows(table: Text) -> Vec<(Text, Vec<Text>)> {
    let mut heading = "";
    let mut rows: Vec<(Text, Vec<Text>)> = Vec::new();
    for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(name) = line.strip_prefix('[') {
            heading = name.trim_end_matches(']');
        } else if line.starts_with(' ') {
            rows.last_mut().expect("a row to continue").1.extend(line.split_whitespace());
        } else {
            rows.push((heading, line.split_whitespace().collect()));
        }
    }
    rows
}

pub fn constants(table: Text) -> Vec<Constant> {
    let constant = |c_type, word: Text| {
        let (name, value) = word.split_once('=').expect("NAME=value");
        Constant { c_type, name, value }
    };
    let rows = rows(table).into_iter();
    rows.flat_map(|(c_type, words)| words.into_iter().map(move |w| constant(c_type, w))).collect()
}

pub fn functions(table: Text) -> Vec<Function> {
    let mut functions = Vec::new();
    for (chapter, words) in rows(table) {
        for large in [false, true] {
            let function = Function {
                chapter,
                row: words[0],
                name: words[0].into(),
                parameters: words.iter().filter_map(|word| parameter(word, large)).collect(),
                variadic: words.contains(&"..."),
                returns: words.iter().find_map(|word| word.strip_prefix('=')),
                form: None,
                large: words.contains(&"+large").then_some(large),
            };
            if large && !function.parameters.iter().any(|parameter| parameter.widens) {
                continue;
            }
            let forms = if words.contains(&"+forms") { forms(function) } else { vec![function] };
            let suffix = if large { "_c" } else { "" };
            functions.extend(forms.into_iter().map(|f| Function { name: f.name + suffix, ..f }));
        }
    }
    functions
}

fn forms(blocking: Function) -> Vec<Function> {
    let form = |variant, name, extra: &[Text]| {
        let mut function =
            Function { name, form: Some((variant, extra.len())), ..blocking.clone() };
        function.parameters.extend(extra.iter().filter_map(|word| parameter(word, false)));
        function
    };
    vec![
        form("Blocking", blocking.row.into(), &[]),
        form("Nonblocking", format!("I{}", blocking.row.to_lowercase()), &["request:*Request"]),
        form("Persistent", format!("{}_init", blocking.row), &["info:Info", "request:*Request"]),
    ]
}

fn parameter(word: Text, large: bool) -> Option<Parameter> {
    let (name, kind) = word.split_once(':')?;
    let base = kind.trim_matches(['?', '*', '&', '[', ']']);
    let shape = match kind.trim_start_matches('?').as_bytes() {
        [b'*', b'[', ..] => Shape::Array,
        [b'*', ..] => Shape::Pointer,
        [b'&', ..] => Shape::Const,
        [b'[', ..] => Shape::ConstArray,
        _ => Shape::Value,
    };
    let twins = if base == "n" { Some(("int", "Count")) } else { base.split_once('|') };
    let base = twins.map_or(base, |(narrow, wide)| if large { wide } else { narrow });
    Some(Parameter { name, base, shape, nullable: kind.starts_with('?'), widens: twins.is_some() })
}
