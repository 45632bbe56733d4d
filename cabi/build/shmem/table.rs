//! Reads the tables of OpenSHMEM, and expands each family into its functions.

/// A row of `shmem_types.txt`.
pub struct Type {
    pub name: &'static str,
    pub c: &'static str,
    /// The standard type that `c` is another name for, or else `c`.
    pub standard: &'static str,
    pub rust: &'static str,
    sets: Vec<&'static str>,
}

/// A row of `shmem_constants.txt`.
pub struct Constant {
    pub name: &'static str,
    pub value: &'static str,
    pub has_old_name: bool,
}

/// A row of `shmem_functions.txt`, with its heading.
pub struct Family {
    pub sets: Vec<&'static str>,
    pub takes_context: bool,
    pub is_generic: bool,
    /// The name with braces, and the rest with `TYPE` and `T`.
    pub pattern: Function,
}

#[derive(Clone)]
pub struct Function {
    pub name: String,
    pub result: String,
    /// Each one's C type and name. The context is the first, if `is_on_context`.
    pub parameters: Vec<(String, String)>,
    pub is_variadic: bool,
    pub is_on_context: bool,
    /// The Rust path of the implementation, and the arguments that it gets after the C ones.
    pub body: String,
    pub extra: String,
    /// What `TYPE` is in Rust.
    pub rust_type: &'static str,
}

fn lines(table: &'static str) -> impl Iterator<Item = &'static str> {
    table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

pub fn types(table: &'static str) -> Vec<Type> {
    let parse = |line: &'static str| {
        let fields = Vec::from_iter(line.split('|').map(str::trim));
        let [name, c, standard, rust, sets] = fields[..] else { panic!("malformed type: {line}") };
        let standard = if standard.is_empty() { c } else { standard };
        Type { name, c, standard, rust, sets: sets.split(' ').collect() }
    };
    lines(table).map(parse).collect()
}

pub fn constants(table: &'static str) -> Vec<Constant> {
    let parse = |line: &'static str| {
        let fields = Vec::from_iter(line.split(' '));
        Constant { name: fields[0], value: fields[1], has_old_name: fields.len() > 2 }
    };
    lines(table).map(parse).collect()
}

pub fn families(table: &'static str) -> Vec<Family> {
    let (mut families, mut heading) = (Vec::new(), ("", ""));
    let mut lines = lines(table).peekable();
    while let Some(line) = lines.next() {
        if let Some(rest) = line.strip_prefix('[') {
            heading = rest.split_once(']').expect("a heading closes its bracket");
            continue;
        }
        let mut row = line.to_string();
        while let Some(more) = lines.next_if(|next| next.starts_with(' ')) {
            row = format!("{row} {}", more.trim());
        }
        families.push(Family {
            sets: heading.0.split_whitespace().collect(),
            takes_context: heading.1.contains("ctx"),
            is_generic: heading.1.contains("generic"),
            pattern: parse_row(&row).unwrap_or_else(|| panic!("malformed row: {row}")),
        });
    }
    families
}

fn parse_row(row: &str) -> Option<Function> {
    let row = row.replace("ACTIVE_SET", "int PE_start, int logPE_stride, int PE_size");
    let (prototype, implementation) = row.split_once(") = ")?;
    let (declarator, parameters) = prototype.split_once('(')?;
    let (result, name) = split_declaration(declarator)?;
    let (body, extra) = match implementation.split_once('(') {
        Some((body, extra)) => (body, extra.strip_suffix(')')?),
        None => (implementation, ""),
    };
    Some(Function {
        name,
        result,
        parameters: parameters.split(", ").filter_map(split_declaration).collect(),
        is_variadic: parameters.ends_with("..."),
        is_on_context: false,
        body: body.replace('<', "::<"),
        extra: extra.into(),
        rust_type: "u8",
    })
}

/// `const void *addr` is of type `const void *`, and is called `addr`.
fn split_declaration(text: &str) -> Option<(String, String)> {
    let (c_type, name) = text.split_at(text.rfind([' ', '*'])? + 1);
    Some((c_type.trim().into(), name.into()))
}

impl Type {
    pub fn is_in(&self, set: &str) -> bool {
        self.sets.contains(&set)
    }
}

impl Family {
    /// The name of its C11 and C++ forms.
    pub fn generic_name(&self) -> String {
        self.pattern.name.replace(['{', '}'], "")
    }

    /// All of its functions.
    pub fn functions(&self, types: &[Type]) -> Vec<Function> {
        if self.sets.is_empty() {
            return self.forms(None);
        }
        let members = types.iter().filter(|it| self.sets.iter().any(|set| it.is_in(set)));
        members.flat_map(|member| self.forms(Some(member))).collect()
    }

    /// Its function for one type, and then the form with a context if it has one.
    pub fn forms(&self, of: Option<&Type>) -> Vec<Function> {
        let mut plain = self.pattern.clone();
        if let Some(of) = of {
            plain.name = match of.c {
                "void" => plain.name.replace('{', "").replace('}', of.name),
                _ => plain.name.replace('{', &format!("{}_", of.name)).replace('}', ""),
            };
            let parameters = plain.parameters.iter_mut().map(|(c_type, _)| c_type);
            for c_type in parameters.chain([&mut plain.result]) {
                *c_type = c_type.replace("TYPE", of.c);
            }
            plain.body = plain.body.replace("<T", &format!("<{}", of.rust));
            plain.rust_type = of.rust;
        }
        let mut on_context = Function { is_on_context: true, ..plain.clone() };
        on_context.name = plain.name.replacen("shmem_", "shmem_ctx_", 1);
        on_context.parameters.insert(0, ("shmem_ctx_t".into(), "ctx".into()));
        [plain].into_iter().chain(self.takes_context.then_some(on_context)).collect()
    }
}

impl Function {
    /// Its C prototype under another name.
    pub fn prototype(&self, name: &str) -> String {
        let declare = |c_type: &str, name: &str| format!("{c_type} {name}").replace("* ", "*");
        let mut list = Vec::from_iter(self.parameters.iter().map(|(c, name)| declare(c, name)));
        list.extend(self.is_variadic.then(|| "...".into()));
        let list = if list.is_empty() { "void".into() } else { list.join(", ") };
        format!("{}({list})", declare(&self.result, name))
    }

    pub fn parameter_names(&self) -> Vec<&str> {
        self.parameters.iter().map(|(_, name)| name.as_str()).collect()
    }
}
