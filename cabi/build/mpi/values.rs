//! Writes an ABI's constants in Rust, and the translations between them and `farside_mpi`'s.

use super::table::{Constant, HANDLES, Kind, Tables};

pub fn generate(tables: &Tables, constants: &[Constant]) -> String {
    let mut text = String::new();
    let mut handles = String::new();
    for Constant { c_type, name, value } in constants {
        if HANDLES.iter().any(|kind| c_type.strip_prefix("MPI_") == Some(kind)) {
            let number = value.split_once('@').map_or(*value, |(number, _object)| number);
            handles += &format!("({number}, api::{name}.raw()),\n");
        } else if *c_type == "int" {
            text += &format!("pub const {name}: i32 = {value};\n");
        } else if *c_type == "MPI_Offset" {
            text += &format!("pub const {name}: i64 = {value};\n");
        } else if c_type.ends_with('*') || *c_type == "MPI_T_pvar_handle" {
            text += &format!("pub const {name}: usize = {value}isize as usize;\n");
        }
    }
    text += &format!("pub const NAMED_HANDLES: &[(usize, usize)] = &[{handles}];\n");

    let is_symbol = |it: &&Constant| tables.kinds.iter().any(|k| k.class != "bits" && k.holds(it));
    let pair = |Constant { name, .. }: &Constant| format!("(constants::{name}, {name}),");
    let symbols = String::from_iter(constants.iter().filter(is_symbol).map(pair));
    text += &format!("pub static SYMBOLS: Symbols = Symbols::new([{symbols}]);\n");
    text.extend(tables.kinds.iter().map(|kind| int_type(kind, constants)));
    text
}

/// The `Repr` of a kind of `int`.
fn int_type(kind: &Kind, constants: &[Constant]) -> String {
    let names = Vec::from_iter(constants.iter().filter(|it| kind.holds(it)).map(|it| it.name));
    let each = |form: fn(&str) -> String| String::from_iter(names.iter().map(|name| form(name)));
    let symbol = "SYMBOLS.encode(value)";
    let (decode, encode) = match kind.class {
        "symbols" => {
            let mut arms = each(|name| format!("{name} => constants::{name}, "));
            for Constant { c_type, name, value } in constants {
                if *c_type == "Fortran int" && names.contains(name) {
                    arms += &format!("{value} => constants::{name}, ");
                }
            }
            (format!("match self.0 {{ {arms} other => not_a_symbol(other) }}"), symbol.into())
        }
        "levels" => {
            let arms = each(|name| format!("..={name} => constants::{name}, "));
            let highest = names.last().expect("a kind has constants");
            (format!("match self.0 {{ {arms} _ => constants::{highest} }}"), symbol.into())
        }
        _ => {
            let inward = each(|name| format!("({name}, constants::{name}), "));
            let outward = each(|name| format!("(constants::{name}, {name}), "));
            let decode = format!("translate_bits(self.0, [{inward}], constants::UNKNOWN_MODE)");
            (decode, format!("translate_bits(value, [{outward}], 0)"))
        }
    };
    format!(
        "#[derive(Clone, Copy)] #[repr(transparent)] pub struct {0}(pub i32);
        impl Repr for {0} {{
            type Value = i32;
            #[inline(always)] fn decode(self) -> i32 {{ {decode} }}
            #[inline(always)] fn encode(value: i32) -> Self {{ Self({encode}) }}
        }}\n",
        type_name(kind.name)
    )
}

/// `lock_type` becomes `LockType`.
pub fn type_name(kind: &str) -> String {
    kind.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}
