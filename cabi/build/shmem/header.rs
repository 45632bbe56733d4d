//! shmem.h and pshmem.h.

use std::collections::BTreeSet;

use super::table::{Constant, Family, Function, Type};

pub fn standard(
    constants: &[Constant],
    types: &[Type],
    families: &[Family],
    functions: &[Function],
) -> String {
    let generic = Vec::from_iter(families.iter().filter(|family| family.is_generic));
    let overloads = generic.iter().map(|family| overloads(family, types, functions));
    include_str!("../../include/shmem.h.in")
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@CONSTANTS@", &String::from_iter(constants.iter().map(define)))
        .replace("@FUNCTIONS@", &prototypes(functions, ""))
        .replace("@OVERLOADS@", &String::from_iter(overloads))
        .replace("@SELECTIONS@", &selections(&generic, types))
        .replace("@GENERICS@", &String::from_iter(generic.iter().copied().map(generic_macro)))
}

pub fn profiling(functions: &[Function]) -> String {
    include_str!("../../include/pshmem.h.in").replace("@FUNCTIONS@", &prototypes(functions, "p"))
}

fn define(&Constant { name, value, has_old_name }: &Constant) -> String {
    let old = has_old_name.then(|| format!("#define _SHMEM_{name} SHMEM_{name}\n"));
    format!("#define SHMEM_{name} {value}\n{}", old.unwrap_or_default())
}

fn prototypes(functions: &[Function], prefix: &str) -> String {
    functions.iter().map(|it| it.prototype(&format!("{prefix}{}", it.name)) + ";\n").collect()
}

/// The members of a set that a compiler can tell apart.
fn distinct<'a>(set: &'a str, types: &'a [Type]) -> impl Iterator<Item = &'a Type> {
    let mut seen = BTreeSet::new();
    types.iter().filter(move |it| it.is_in(set) && seen.insert(it.standard))
}

fn overloads(family: &Family, types: &[Type], functions: &[Function]) -> String {
    let name = family.generic_name();
    let forms = match family.sets.first() {
        Some(set) => distinct(set, types).flat_map(|it| family.forms(Some(it))).collect(),
        None => family.forms(None),
    };
    // A function of C may have both the name and the parameters already.
    let taken = functions.iter().find(|it| it.name == name).map(|it| &it.parameters);
    let overload = |it: &Function| {
        let (prototype, arguments) = (it.prototype(&name), it.parameter_names().join(", "));
        format!("inline {prototype} {{ return {}({arguments}); }}\n", it.name)
    };
    forms.iter().filter(|it| taken != Some(&it.parameters)).map(overload).collect()
}

/// The macros that pick a function by type, and those that pick an argument by its place.
fn selections(families: &[&Family], types: &[Type]) -> String {
    let sets = BTreeSet::from_iter(families.iter().filter_map(|family| family.sets.first()));
    let by_type = sets.into_iter().map(|set| {
        let arm = |it: &Type| format!(", \\\n    {}: prefix##{}##suffix", it.c, it.name);
        let arms = String::from_iter(distinct(set, types).map(arm));
        format!("#define FARSIDE_{set}(prefix, suffix, object) _Generic(*(object){arms})\n")
    });
    let counts = BTreeSet::from_iter(families.iter().map(|it| it.pattern.parameters.len() + 1));
    let by_place = counts.into_iter().map(|count| {
        let skipped = String::from_iter((0..count).map(|index| format!("_{index}, ")));
        format!("#define FARSIDE_AFTER_{count}({skipped}chosen, ...) chosen\n")
    });
    by_type.chain(by_place).collect()
}

/// Whether a context is passed shows in the number of arguments.
fn generic_macro(family: &Family) -> String {
    let (name, pattern) = (family.generic_name(), &family.pattern);
    let (suffix, list) = (&name["shmem".len()..], pattern.parameter_names().join(", "));
    let object = pattern.parameters.iter().find(|(c_type, _)| c_type.contains("TYPE *"));
    let form = |macro_name: &str, prefix: &str, context: &str| {
        let function = match family.sets.first().zip(object) {
            Some((set, (_, object))) => format!("FARSIDE_{set}({prefix}_, {suffix}, {object})"),
            None => format!("({prefix}{suffix})"),
        };
        format!("#define {macro_name}({context}{list}) {function}({context}{list})\n")
    };
    if !family.takes_context {
        return form(&name, "shmem", "");
    }
    let [plain, on_context] = [format!("FARSIDE_plain{suffix}"), format!("FARSIDE_ctx{suffix}")];
    let pick = format!("FARSIDE_AFTER_{}", pattern.parameters.len() + 1);
    form(&plain, "shmem", "")
        + &form(&on_context, "shmem_ctx", "ctx, ")
        + &format!(
            "#define {name}(...) {pick}(__VA_ARGS__, {on_context}, {plain}, ~)(__VA_ARGS__)\n"
        )
}
