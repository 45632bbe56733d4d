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

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    In,
    Out,
    InOut,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Value,
    Pointer,
    Array,
}

#[derive(Clone, Copy)]
pub struct Parameter {
    pub name: Text,
    pub base: Text,
    pub shape: Shape,
    pub direction: Direction,
    pub is_optional: bool,
    /// The parameter or constant that gives the length of an array, or the room for a string.
    pub length: Option<Text>,
    /// Whether the type differs between a function and its large-count twin.
    pub widens: bool,
}

/// One C function. A row of the table yields up to six.
#[derive(Clone)]
pub struct Function {
    pub chapter: Text,
    /// The name of the row, and so of the implementation.
    pub row: Text,
    /// The C name, without its prefix.
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// What it returns, unless that is an error code.
    pub returns: Option<Text>,
    /// For a collective, the variant of `Form` and how many of the last parameters that takes.
    pub form: Option<(Text, usize)>,
    /// Whether this is the large-count twin.
    pub is_large: bool,
    /// The words of its row.
    pub words: Vec<Text>,
}

impl Function {
    pub fn has(&self, flag: Text) -> bool {
        self.words.contains(&flag)
    }

    /// The statement that its entry points begin with.
    pub fn opening(&self) -> Text {
        let is_on_window =
            self.parameters.iter().any(|it| it.base == "Win" && it.shape == Shape::Value);
        match self.has("+remote") {
            false => "",
            true if is_on_window => "check_is_rank()?; ",
            true => "let _messaging = enter_messaging()?; ",
        }
    }

    pub fn is_extension(&self) -> bool {
        self.chapter == "Extensions"
    }

    pub fn prefix(&self) -> Text {
        if self.is_extension() { "MPIX" } else { "MPI" }
    }
}

pub struct Constant {
    pub c_type: Text,
    pub name: Text,
    pub value: Text,
}

/// A kind of `int` whose values differ between ABIs.
pub struct Kind {
    pub name: Text,
    /// `symbols`, `levels` or `bits`.
    pub class: Text,
    patterns: Vec<Text>,
}

impl Kind {
    pub fn holds(&self, Constant { c_type, name, .. }: &Constant) -> bool {
        let matches =
            |it: &Text| it.strip_suffix('*').map_or(it == name, |it| name.starts_with(it));
        *c_type == "int" && self.patterns.iter().any(matches)
    }
}

/// The tables that all ABIs and languages share.
pub struct Tables {
    pub functions: Vec<Function>,
    pub callbacks: Vec<Function>,
    pub kinds: Vec<Kind>,
}

impl Tables {
    pub fn read() -> Self {
        let kind = |(class, words): (_, Vec<_>)| Kind {
            name: words[0],
            class,
            patterns: words[1..].into(),
        };
        Self {
            functions: functions(concat!(
                include_str!("../../table/mpi_functions.txt"),
                include_str!("../../table/mpi_io_and_tools.txt")
            )),
            callbacks: functions(include_str!("../../table/mpi_callbacks.txt")),
            kinds: rows(include_str!("../../table/mpi_kinds.txt")).into_iter().map(kind).collect(),
        }
    }

    /// With the procedures that MPI 3.0 removed.
    pub fn read_with_removed() -> Self {
        let mut tables = Self::read();
        tables.functions.extend(functions(include_str!("../../table/mpi_removed.txt")));
        tables
    }

    pub fn is_kind(&self, base: Text) -> bool {
        self.kinds.iter().any(|kind| kind.name == base)
    }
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

fn functions(table: Text) -> Vec<Function> {
    let mut functions = Vec::new();
    for (chapter, words) in rows(table) {
        for large in [false, true] {
            let function = Function {
                chapter,
                row: words[0],
                name: words[0].into(),
                parameters: words.iter().filter_map(|word| parameter(word, large)).collect(),

                returns: words.iter().find_map(|word| word.strip_prefix('=')),
                form: None,
                is_large: large,
                words: words.clone(),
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
    let (kind, length) = kind.split_once(';').map_or((kind, None), |(kind, it)| (kind, Some(it)));
    let base = kind.trim_matches(['?', '*', '~', '&', '[', ']']);
    let direction = match kind.trim_start_matches('?').as_bytes()[0] {
        b'*' => Direction::Out,
        b'~' => Direction::InOut,
        _ => Direction::In,
    };
    let shape = match () {
        () if kind.ends_with(']') => Shape::Array,
        () if kind.contains(['*', '~', '&']) => Shape::Pointer,
        () => Shape::Value,
    };
    let twins = if base == "n" { Some(("int", "Count")) } else { base.split_once('|') };
    let base = twins.map_or(base, |(narrow, wide)| if large { wide } else { narrow });
    let (is_optional, widens) = (kind.starts_with('?'), twins.is_some());
    Some(Parameter { name, base, shape, direction, is_optional, length, widens })
}
