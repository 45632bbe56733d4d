//! Writes an ABI's Fortran entry points, under the names that gfortran and flang give procedures.
//!
//! The module that includes them has the ABI's `Repr`s, with `FortranHandle<H>` for handles.

use super::procedure::{Interface, functions};
use super::{Description, bodies};
use crate::export::export;
use crate::mpi::table::{Function, HANDLES, Parameter, Tables};
use crate::mpi::values::type_name;

/// `MPI_Send` becomes `mpi_send_`.
fn symbol(procedure: &str) -> String {
    procedure.to_lowercase() + "_"
}

/// The shims, and the name of each procedure with the path of the function that it is.
pub fn procedures(tables: &Tables, abi: &Description) -> (String, Vec<(String, String)>) {
    let (mut shims, mut targets) = (String::new(), special_procedures(abi));
    for function in functions(tables) {
        let mut shared = None;
        for interface in function.interfaces(abi.has_subarrays) {
            let name = function.specific_name(interface);
            let detaches = function.parameters.iter().any(|it| it.base == "attachment");
            if shared.is_none() || interface == Interface::F08ts || detaches {
                shims += &shim(function, interface);
                shared = Some(format!("shims::{name}"));
            }
            let target = shared.clone().expect("it was just made");
            if interface == Interface::Mpif && function.has_cptr() {
                targets.push((format!("{name}_cptr"), target.clone()));
            }
            targets.push((name, target));
        }
    }
    (format!("{}mod shims {{ use super::*;\n{shims}}}\n", binding(tables)), targets)
}

pub fn generate(tables: &Tables, abi: &Description) -> String {
    let (shims, targets) = procedures(tables, abi);
    let exports = targets.iter().map(|(name, target)| {
        let name = symbol(name);
        export(target, [&name, &format!("p{name}")])
    });
    // The ABI compares arguments with the addresses of some.
    let exports = String::from_iter(exports).replace("unsafe extern", "pub(super) unsafe extern");
    shims + &exports
}

fn binding(tables: &Tables) -> String {
    let kinds = tables.kinds.iter().map(|kind| match kind.name {
        "index" => (kind.name, "OneBased<Index>".into()),
        name => (name, type_name(name)),
    });
    let handles = HANDLES.map(|kind| (kind, format!("FortranHandle<api::MPI_{kind}>")));
    let fields = kinds.chain(handles).map(|(name, repr)| format!("{name}: codec::<{repr}>(),\n"));
    format!(
        "static BINDING: Binding = Binding::new::<This>(&ABI, bodies::Codecs {{ {} }});\n",
        String::from_iter(fields)
    )
}

/// The procedures that have no row, each with the function in `predefined` that it is.
fn special_procedures(abi: &Description) -> Vec<(String, String)> {
    let callbacks = abi.constants.iter().filter(|it| it.c_type.contains("_function"));
    let callbacks = callbacks.map(|it| match it.name {
        "MPI_DUP_FN" => (it.name, "duplicate::<i32>"),
        name if name.ends_with("DUP_FN") => (name, "duplicate::<isize>"),
        name if name.ends_with("COPY_FN") => (name, "no_copy"),
        name if name.ends_with("DELETE_FN") => (name, "no_delete"),
        name => (name, "nothing"),
    });
    let others = [
        ("MPI_F_sync_reg", "nothing"),
        (if abi.has_subarrays { "MPI_F_sync_reg_f08ts" } else { "MPI_F_sync_reg_f08" }, "nothing"),
        ("MPI_Sizeof_f08ts", "size_of_element"),
        ("MPI_Status_f2f08", "copy_status::<This>"),
        ("MPI_Status_f2f08_f08", "copy_status::<This>"),
        ("MPI_Status_f082f", "copy_status::<This>"),
        ("MPI_Status_f082f_f08", "copy_status::<This>"),
    ];
    callbacks.chain(others).map(|(name, it)| (name.into(), format!("predefined::{it}"))).collect()
}

fn shim(function: &Function, interface: Interface) -> String {
    let (name, dummies) = (function.specific_name(interface), function.dummies());
    let row = format!("{}_{}", function.prefix(), function.row);
    let names = Vec::from_iter(dummies.iter().map(|it| it.name.to_string()));
    let words =
        |names: &[String]| String::from_iter(names.iter().map(|it| format!("{it}: Word, ")));
    let define = |name: &str, parameters: &[String], rest: String| {
        let parameters = words(parameters);
        format!("#[inline(never)] pub(super) unsafe extern \"C\" fn {name}({parameters}) {rest}\n")
    };
    if let Some(base) = function.returns {
        let returns = if base == "double" { "f64" } else { "isize" };
        let arguments = String::from_iter(names.iter().map(|it| format!("load({it}), ")));
        return define(
            &name,
            &names,
            format!("-> {returns} {{ unsafe {{ api::{row}({arguments}) }} }}"),
        );
    }

    let lengths =
        dummies.iter().filter(|it| it.is_string()).map(|it| format!("len_of_{}", it.name));
    let lengths = Vec::from_iter(lengths);
    let ierror = Vec::from_iter(function.has_ierror().then(|| "ierror".to_string()));
    let parameters = [&names[..], &ierror, &lengths].concat();
    let procedure = format!(
        "static IT: Procedure = Procedure {{ binding: &BINDING, name: \"{}_{}\", \
         body: bodies::{row}, scope: bodies::{}, interface: Interface::{interface:?}, \
         form: Form::{}, is_large: {} }};",
        function.prefix(),
        function.name,
        bodies::scope(function).0,
        function.form.map_or("Blocking", |(form, _)| form),
        function.is_twin(),
    );
    let full = format!(
        "{{ {procedure} unsafe {{ run(&IT, &[{}], {}) }} }}",
        [names, lengths].concat().join(", "),
        ierror.first().map_or("std::ptr::null_mut()", String::as_str),
    );
    if !function.has("+fast") {
        return define(&name, &parameters, full);
    }
    let translated = Vec::from_iter(dummies.iter().map(|it| fast_argument(it, interface)));
    let (typed, all) = (words(&parameters), parameters.join(", "));
    let fast = format!(
        "{{ #[inline(always)] unsafe fn attempt({typed}) -> Option<()> \
         {{ unsafe {{ fast::{row}({}) }} }} \
         unsafe {{ match attempt({all}) {{ Some(()) => answer(ierror, 0), \
         None => {{ std::hint::cold_path(); {name}_in_full({all}) }} }} }} }}",
        translated.join(", "),
    );
    define(&format!("{name}_in_full"), &parameters, full) + &define(&name, &parameters, fast)
}

/// The fast paths take ranks and datatypes untranslated.
fn fast_argument(
    &Parameter { name, base, widens, .. }: &Parameter,
    interface: Interface,
) -> String {
    match base {
        "choice" if interface == Interface::F08ts => format!("fast_array::<This>({name})?"),
        "choice" => format!("fast_address::<This>({name})?"),
        "int" if widens => format!("load::<i32>({name}).into()"),
        "int" | "rank" | "Aint" => format!("load({name})"),
        "Count" => format!("load::<isize>({name}) as i64"),
        "Datatype" => format!("load::<FortranHandle<api::MPI_Datatype>>({name})"),
        _ if HANDLES.contains(&base) => {
            format!("load::<FortranHandle<api::MPI_{base}>>({name}).decode_quickly()")
        }
        kind => format!("load::<{}>({name}).decode()", type_name(kind)),
    }
}
