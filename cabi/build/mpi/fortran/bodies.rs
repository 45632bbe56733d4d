//! Writes one function for each row, which translates a `Call` from Fortran for `farside_mpi::api`.

use std::collections::BTreeMap;

use super::procedure::functions;
use crate::mpi::table::{Direction, Function, HANDLES, Parameter, Shape, Tables};

pub fn generate(tables: &Tables) -> String {
    let kinds = tables.kinds.iter().map(|kind| (kind.name, "i32".into()));
    let handles = HANDLES.map(|kind| (kind, format!("api::MPI_{kind}")));
    let field = |(name, value): (_, String)| format!("pub {name}: &'static Codec<{value}>,\n");
    let mut text =
        format!("pub struct Codecs {{ {} }}\n", String::from_iter(kinds.chain(handles).map(field)));
    let mut scopes = BTreeMap::new();
    for function in functions(tables).filter(|it| it.returns.is_none()) {
        let (name, expression) = scope(function);
        scopes.insert(name, expression);
        if !function.is_large && function.form.is_none_or(|(form, _)| form == "Blocking") {
            text += &body(tables, function);
        }
    }
    for (name, expression) in scopes {
        text += &format!(
            "pub unsafe fn {name}(call: &Call) -> Scope {{ unsafe {{ {expression} }} }}\n"
        );
    }
    text
}

/// Whose error handler hears of a failure: the name of a function, and its body.
pub fn scope(function: &Function) -> (String, String) {
    let is_io = function.chapter == "I/O" || function.name.starts_with("File_");
    let kinds: &[_] = if is_io { &["File"] } else { &["Comm", "Win", "Session"] };
    let default = if is_io { "Scope::File(api::MPI_FILE_NULL)" } else { "Scope::Process" };
    let dummies = function.dummies();
    let owners = || dummies.iter().enumerate().filter(|(_, it)| kinds.contains(&it.base));
    let owner = owners().find(|(_, it)| it.shape == Shape::Value).or(owners().next());
    let handler = dummies.iter().position(|it| it.name == "errhandler");
    let get = |at, kind| format!("call.get({at}, call.binding.named.{kind})");
    match (owner, handler) {
        (Some((at, &Parameter { base, direction, .. })), _) if direction != Direction::Out => (
            format!("{base}_at_{at}"),
            format!("{}.map_or({default}, Scope::{base})", get(at, base)),
        ),
        (Some((_, Parameter { base, .. })), Some(at)) => {
            let given = format!("|it| Scope::Given(it, Kind::{base})");
            let expression = format!("{}.map_or({default}, {given})", get(at, "Errhandler"));
            (format!("{base}_handler_at_{at}"), expression)
        }
        _ => (if is_io { "no_file" } else { "no_object" }.into(), default.into()),
    }
}

fn body(tables: &Tables, function: &Function) -> String {
    let check = function.opening();
    let statements = Body::new(tables, function).statements();
    format!(
        "pub unsafe fn {}_{}(call: &Call) -> Result<()> {{ unsafe {{ {check}{statements} }} }}\n",
        function.prefix(),
        function.row
    )
}

/// What becomes of a buffer that is an array section.
#[derive(PartialEq)]
enum Passing {
    /// A datatype that describes it replaces the count and the datatype that follow it.
    Items,
    /// It is copied, since those also apply to another buffer, or to each rank's part.
    Contiguous,
    /// It is refused.
    Region,
    /// Only its first element matters.
    First,
}

struct Body<'a> {
    tables: &'a Tables,
    function: &'a Function,
    dummies: Vec<Parameter>,
}

impl<'a> Body<'a> {
    fn new(tables: &'a Tables, function: &'a Function) -> Self {
        Self { tables, function, dummies: function.dummies() }
    }

    fn statements(&self) -> String {
        let Self { function, dummies, .. } = self;
        let (mut opening, mut copies) = (String::new(), Vec::new());
        for (at, Parameter { name, direction, .. }) in dummies.iter().enumerate() {
            match self.passing(at) {
                Some(Passing::Items) => {
                    let count = format!("call.get({}, {})?", at + 1, self.codec(&dummies[at + 1]));
                    opening += &format!("let {name} = call.items({at}, {count})?; ");
                }
                Some(Passing::Contiguous) => {
                    let access = if *direction == Direction::In { "Read" } else { "Write" };
                    opening += &format!("let {name} = call.contiguous({at}, Access::{access})?; ");
                    copies.push(*name);
                }
                _ => {}
            }
        }
        let argument = |parameter: &Parameter| match dummies
            .iter()
            .position(|dummy| dummy.name == parameter.name)
        {
            Some(at) => self.argument(at),
            None => "Default::default()".into(),
        };
        let mut arguments = Vec::from_iter(function.parameters.iter().map(argument));
        arguments.extend(function.form.map(|_| format!("call.form({})?", dummies.len())));
        arguments.extend(function.has("+large").then(|| "call.procedure.is_large".into()));
        arguments.extend(function.has("+abi").then(|| "call.binding.abi".into()));
        let call = format!("api::{}_{}({})", function.prefix(), function.row, arguments.join(", "));
        match dummies.iter().position(|it| it.base == "attachment" && !it.is_buffer()) {
            Some(at) => format!("call.detach({at}, |{}| {call})", dummies[at].name),
            None if copies.is_empty() => opening + &call,
            None => format!("{opening}{call}?; call.finish([{}])", copies.join(", ")),
        }
    }

    fn passing(&self, at: usize) -> Option<Passing> {
        let (row, following) = (self.function.row, &self.dummies[at + 1..]);
        let is_typed = matches!(following, [count, Parameter { base: "Datatype", .. }, ..]
            if ["int", "Count"].contains(&count.base));
        (self.dummies[at].base == "choice").then(|| match row {
            "Bcast" => Passing::Items,
            "Reduce_local" => Passing::Contiguous,
            "Win_create" | "Win_attach" | "Psend_init" | "Precv_init" => Passing::Region,
            _ if self.function.form.is_some() => Passing::Contiguous,
            _ if is_typed => Passing::Items,
            _ if row.starts_with("Pack") || row.starts_with("Unpack") => Passing::Contiguous,
            _ => Passing::First,
        })
    }

    /// The expression that turns an argument into what the implementation takes.
    fn argument(&self, at: usize) -> String {
        use Direction::{In, Out};
        use Shape::{Array, Value};

        let parameter @ &Parameter { name, base, shape, direction, .. } = &self.dummies[at];
        for (distance, field) in [(1, "count"), (2, "datatype")] {
            if at >= distance && self.passing(at - distance) == Some(Passing::Items) {
                return format!("{}.{field}", self.dummies[at - distance].name);
            }
        }
        match self.passing(at) {
            Some(Passing::Items | Passing::Contiguous) => return format!("{name}.base"),
            Some(Passing::Region) => return format!("call.region({at})?"),
            Some(Passing::First) => return format!("call.first({at})"),
            None => {}
        }
        let strings_before = self.dummies[..at].iter().filter(|it| it.is_string()).count();
        let len_at = self.dummies.len() + strings_before;
        match (base, shape, direction) {
            _ if parameter.is_callback() => self.callback(at),
            ("void", ..) => format!("call.arguments[{at}]"),
            ("state", ..) if self.function.row == "Grequest_start" => {
                format!("call.arguments[{at}] as usize")
            }
            ("state", ..) if self.function.has_narrow_attributes() => {
                format!("call.get({at}, codec::<i32>())? as usize")
            }
            ("attachment", _, Out) => name.into(),
            ("attachment", ..) => format!("call.attachment({at})?"),
            ("char", _, In) => {
                let keeps_indent = self.function.row.ends_with("_set_name") || name == "string";
                let string = format!("&call.string({at}, {len_at}, {keeps_indent})");
                if parameter.is_optional { format!("Some({string})") } else { string }
            }
            ("words", Value, _) => format!("&|index| call.word({at}, {len_at}, index)"),
            // The lists are the rows of an array, and the first argument counts them.
            ("words", ..) => format!(
                "&{{ let rows = call.get(0, codec::<i32>())? as usize; move |row, index| call.word({at}, {len_at}, index * rows + row) }}"
            ),
            ("error", Array, _) => format!("call.error_codes({at}, \"{name}\")"),
            ("char", ..) => format!("call.text({at}, {len_at}, \"{name}\")"),
            ("Status", Array, _) => format!("call.statuses({at}, \"{name}\")"),
            ("Status", _, Out) => format!("call.status({at})"),
            ("Status", ..) => format!("call.status_fields({at})?"),
            ("weight", _, In) => format!("call.weights({at}, \"{name}\").map(|it| *it)"),
            ("weight", ..) => format!("call.weights({at}, \"{name}\")"),
            (_, Value, _) => format!("call.get({at}, {})?", self.codec(parameter)),
            (_, Array, In) => format!("call.array({at}, {}, \"{name}\")", self.codec(parameter)),
            (_, Array, _) => format!("call.array_mut({at}, {}, \"{name}\")", self.codec(parameter)),
            _ if parameter.is_optional => format!("call.out({at}, {}).ok()", self.codec(parameter)),
            _ => format!("call.out({at}, {})?", self.codec(parameter)),
        }
    }

    fn codec(&self, &Parameter { name, base, shape, widens, .. }: &Parameter) -> String {
        let measures_string =
            self.dummies.iter().any(|it| it.is_string() && it.length == Some(name));
        let repr = match base {
            "int" if widens => return "call.count()".into(),
            "Aint" if widens => return "call.binding.wide_count".into(),
            "Count" | "Offset" => return "call.binding.wide_count".into(),
            "view_start" => return "call.binding.view_start".into(),
            "attribute" => return self.attribute().into(),
            "int" if measures_string && shape == Shape::Pointer => "StringLength",
            "int" => "i32",
            "logical" => "Logical",
            "uint64_t" => "u64",
            "address" => "*mut u8",
            "range" => "[i32; 3]",
            "Aint" => "isize",
            "state" => "usize",
            _ => return format!("call.binding.named.{base}"),
        };
        format!("codec::<{repr}>()")
    }

    fn attribute(&self) -> &'static str {
        match self.function.has_narrow_attributes() {
            true => "call.binding.narrow_attribute",
            false => "call.binding.wide_attribute",
        }
    }

    /// Calls the function that makes a closure of a callback, with the codecs that vary in its family.
    fn callback(&self, at: usize) -> String {
        let row = self.tables.callbacks.iter().find(|it| it.row == self.dummies[at].base);
        let row = row.expect("it is a callback type");
        let maker = row.words.iter().find_map(|it| it.strip_prefix('@')).expect("it has a `@name`");
        let handle = || self.codec(&row.parameters[0]);
        let codecs = match maker {
            "errhandler" => handle(),
            "copy_attribute" | "delete_attribute" => format!("{}, {}", handle(), self.attribute()),
            _ => String::new(),
        };
        format!("super::callback::{maker}(call, {at}, {codecs})")
    }
}
