//! Which functions Fortran has, and how its arguments differ from C's.

use crate::mpi::table::{Direction, Function, Parameter, Shape, Tables};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interface {
    /// `mpif.h` and `use mpi`.
    Mpif,
    /// `use mpi_f08`, with a buffer as its address.
    F08,
    /// `use mpi_f08`, with a buffer as an array descriptor.
    F08ts,
}

/// The functions that any of the three bindings has.
pub fn functions(tables: &Tables) -> impl Iterator<Item = &Function> {
    let conversions =
        ["_toint", "_fromint", "_c2f", "_f2c", "_c2f08", "_f082c", "_f2f08", "_f082f"];
    tables.functions.iter().filter(move |it| {
        !it.row.starts_with("T_") && !conversions.iter().any(|suffix| it.row.ends_with(suffix))
    })
}

impl Function {
    /// The parameters that Fortran has, but for `ierror`.
    pub fn dummies(&self) -> Vec<Parameter> {
        let is_kept = |it: &&Parameter| self.has_dummy(it);
        self.parameters.iter().filter(is_kept).copied().collect()
    }

    /// Fortran does not pass its command line.
    pub fn has_dummy(&self, parameter: &Parameter) -> bool {
        let has_command_line = self.parameters.iter().any(|it| it.name == "argc");
        !(has_command_line && ["argc", "argv"].contains(&parameter.name))
    }

    pub fn has_ierror(&self) -> bool {
        self.returns.is_none() && self.row != "Pcontrol"
    }

    /// Whether it is a large-count twin, generated or with a row of its own.
    pub fn is_twin(&self) -> bool {
        self.name.ends_with("_c")
    }

    /// MPI-1's functions for attributes, which are default integers. `mpi_f08` lacks them.
    pub fn has_narrow_attributes(&self) -> bool {
        self.row.starts_with("Attr_") || self.row.starts_with("Keyval_")
    }

    /// The interfaces under which it is called.
    pub fn interfaces(&self, has_subarrays: bool) -> impl Iterator<Item = Interface> {
        let is_described = has_subarrays && self.parameters.iter().any(Parameter::is_buffer);
        let f08 = if is_described { Interface::F08ts } else { Interface::F08 };
        let mpif = (!self.is_twin()).then_some(Interface::Mpif);
        let is_too_old = self.has_narrow_attributes() || self.chapter == "Removed";
        mpif.into_iter().chain((!is_too_old).then_some(f08))
    }

    /// The standard's name for the specific procedure.
    pub fn specific_name(&self, interface: Interface) -> String {
        let suffix = match interface {
            Interface::Mpif => "",
            Interface::F08 => "_f08",
            Interface::F08ts => "_f08ts",
        };
        format!("{}_{}{suffix}", self.prefix(), self.name)
    }

    /// Whether `use mpi` also has it as `NAME_cptr`, with a `TYPE(C_PTR)` for an address.
    pub fn has_cptr(&self) -> bool {
        self.parameters.iter().any(|it| it.base == "address")
    }
}

impl Parameter {
    pub fn is_buffer(&self) -> bool {
        self.base == "choice" || self.base == "attachment" && self.direction != Direction::Out
    }

    /// Whether its length follows the other arguments.
    pub fn is_string(&self) -> bool {
        ["char", "words"].contains(&self.base)
    }

    pub fn is_callback(&self) -> bool {
        self.shape == Shape::Value && self.base.contains("_function")
    }
}
