//! Open MPI's ABI of OpenSHMEM, which numbers comparisons and signal operations in its own way.
//!
//! Its `liboshmem.so.40` leaves every other function to `libmpi_abi.so.1`, which it loads.

use super::rust::signature;
use super::table::{Function, Type};
use crate::export::jump;

const TRANSLATIONS: &str = "
fn openmpi_cmp(code: c_int) -> c_int {
    use crate::shmem::constants::*;
    *[CMP_EQ, CMP_NE, CMP_GT, CMP_LE, CMP_LT, CMP_GE].get(code as usize).unwrap_or(&-1)
}
fn openmpi_sig_op(code: c_int) -> c_int {
    use crate::shmem::constants::*;
    *[-1, SIGNAL_SET, SIGNAL_ADD].get(code as usize).unwrap_or(&-1)
}
";

fn is_translated(parameter: &str) -> bool {
    ["cmp", "sig_op"].contains(&parameter)
}

fn differs(function: &&Function) -> bool {
    function.parameter_names().into_iter().any(is_translated)
}

/// The Rust entry points of the functions that differ.
pub fn entry_points(functions: &[Function], types: &[Type]) -> String {
    let entry_point = |function: &Function| {
        let argument = |name| {
            if is_translated(name) { format!("openmpi_{name}({name})") } else { name.into() }
        };
        let arguments = Vec::from_iter(function.parameter_names().into_iter().map(argument));
        format!(
            "#[unsafe(no_mangle)] unsafe extern \"C\" fn farside_openmpi_{0}{1} \
             {{ farside_{0}({2}) }}\n",
            function.name,
            signature(function, types),
            arguments.join(", ")
        )
    };
    TRANSLATIONS.to_string() + &String::from_iter(functions.iter().filter(differs).map(entry_point))
}

/// The assembly of `liboshmem.so.40`.
pub fn jumps(functions: &[Function]) -> String {
    let both = |target: &str, name: &str| jump(target, &[name.into(), format!("p{name}")]);
    let mut text = String::new();
    for Function { name, .. } in functions.iter().filter(differs) {
        text += &both(&format!("farside_openmpi_{name}"), name);
    }
    // It has bitwise operations for signed types that the standard leaves out.
    for Function { name, .. } in functions {
        for (sized, plain) in
            [("_int32_", "_int_"), ("_int64_", "_long_"), ("_int64_", "_longlong_")]
        {
            let other = name.replace(sized, plain);
            if other != *name && functions.iter().all(|it| it.name != other) {
                text += &both(&format!("p{name}"), &other);
            }
        }
    }
    text + &both("pshmem_sync", "shmem_sync_deprecated")
        + &both("pshmem_global_exit", "globalexit")
        + &both("pshmem_my_pe", "my_pe")
        + &both("pshmem_n_pes", "num_pes")
}
