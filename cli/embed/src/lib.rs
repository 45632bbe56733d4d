//! Puts the C library into the `farside` command, since `cargo install` installs only binaries.
//!
//! The command depends on `farside-cabi`, so Cargo links the library first, once and with the
//! profile's optimisations. But stable Cargo does not say where the result is, and a build script
//! runs too early to look. A macro runs late enough.

use std::path::{Path, PathBuf};
use std::{env, fs};

use proc_macro::TokenStream;

/// `cargo check` builds no library and assembles nothing, so only a real build meets this error.
const NOT_FOUND: &str = r#"{
    mod missing {
        core::arch::global_asm!(".error \"libmpi_abi.so is not in Cargo's build folder\"");
    }
    &[]
}"#;

/// Expands to the bytes of `libmpi_abi.so`.
#[proc_macro]
pub fn library(_: TokenStream) -> TokenStream {
    bytes_of(Build::find().map(|build| build.library))
}

/// Expands to a file from the library's build script, as in `generated!("include/mpi.h")`.
#[proc_macro]
pub fn generated(name: TokenStream) -> TokenStream {
    let name = name.to_string();
    bytes_of(Build::find().and_then(|build| build.generated(name.trim_matches('"'))))
}

fn bytes_of(file: Option<PathBuf>) -> TokenStream {
    let code = file.map_or(NOT_FOUND.into(), |path| format!("include_bytes!({path:?})"));
    code.parse().expect("the code is well formed")
}

/// One build of the C library.
struct Build {
    library: PathBuf,
    /// rustc's list of the files and variables that went into it.
    inputs: String,
}

impl Build {
    /// The build from the same source as the calling crate. A build folder may hold others.
    fn find() -> Option<Self> {
        let out = PathBuf::from(env::var_os("OUT_DIR")?);
        let profile = out.ancestors().find(|folder| folder.ends_with("build"))?.parent()?;
        // Cargo's classic layout has one folder for all libraries, its new one a folder for each.
        let separate = entries(&profile.join("build/farside-cabi")).map(|unit| unit.join("out"));
        let files = separate.chain([profile.join("deps")]).flat_map(|folder| entries(&folder));
        let mut builds: Vec<Self> = files.filter_map(Self::at).collect();
        builds.sort_by_key(|build| build.library.metadata().and_then(|file| file.modified()).ok());
        let newest_from =
            |root: &String| builds.iter().rposition(|build| build.inputs.contains(root));
        let index = source_roots()?.iter().find_map(newest_from)?;
        Some(builds.swap_remove(index))
    }

    fn at(library: PathBuf) -> Option<Self> {
        let hash =
            library.file_name()?.to_str()?.strip_prefix("libmpi_abi")?.strip_suffix(".so")?;
        let inputs = fs::read_to_string(library.with_file_name(format!("mpi_abi{hash}.d"))).ok()?;
        Some(Self { library, inputs })
    }

    fn generated(&self, name: &str) -> Option<PathBuf> {
        let out = self.inputs.lines().find_map(|line| line.strip_prefix("# env-dep:OUT_DIR="))?;
        // Under `cargo check` this may be a build of older source.
        Some(Path::new(out).join(name)).filter(|file| file.exists())
    }
}

/// How the list of inputs may spell the library's root file, the most telling spelling first.
fn source_roots() -> Option<Vec<String>> {
    let checkout = Path::new(&env::var_os("CARGO_MANIFEST_DIR")?).with_file_name("cabi/src/lib.rs");
    Some(if checkout.exists() {
        vec![checkout.to_str()?.replace(' ', "\\ "), " cabi/src/lib.rs".into()]
    } else {
        vec![format!("/farside-cabi-{}/src/lib.rs", env!("CARGO_PKG_VERSION"))]
    })
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
