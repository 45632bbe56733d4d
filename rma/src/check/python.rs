//! The line of Python that has called the library, if the process is a Python interpreter.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

type Object = *mut c_void;

unsafe extern "C" {
    /// With a null handle, it searches the whole process.
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
}

macro_rules! interpreter {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)+) => {
        /// Functions of CPython's stable ABI.
        #[expect(non_snake_case, reason = "these are the symbols' names")]
        struct Interpreter {
            $($name: unsafe extern "C" fn($($parameter),*) -> $result,)+
        }

        impl Interpreter {
            fn find() -> Option<Self> {
                Some(Self {$(
                    // SAFETY: the name ends in a zero, and its symbol is null or of this type.
                    $name: unsafe {
                        let name = concat!(stringify!($name), "\0").as_ptr().cast();
                        type Function = unsafe extern "C" fn($($parameter),*) -> $result;
                        let symbol = dlsym(std::ptr::null_mut(), name);
                        std::mem::transmute::<Object, Option<Function>>(symbol)
                    }?,
                )+})
            }
        }
    };
}

interpreter! {
    Py_IsInitialized() -> c_int;
    Py_DecRef(Object) -> ();
    PyGILState_GetThisThreadState() -> Object;
    PyGILState_Ensure() -> c_int;
    PyGILState_Release(c_int) -> ();
    PyEval_GetFrame() -> Object;
    PyFrame_GetCode(Object) -> Object;
    PyFrame_GetLineNumber(Object) -> c_int;
    PyObject_GetAttrString(Object, *const c_char) -> Object;
    PyUnicode_EncodeFSDefault(Object) -> Object;
    PyBytes_AsString(Object) -> *const c_char;
}

/// As in `halo.py:12`. It takes the interpreter's lock, so hold none that other callers need.
pub(super) fn current_line() -> Option<String> {
    static PYTHON: LazyLock<Option<Interpreter>> = LazyLock::new(Interpreter::find);
    let python = PYTHON.as_ref()?;
    // SAFETY: the first two calls are allowed at any time, and show that this thread is one of a
    // running interpreter. The rest is done under its lock.
    unsafe {
        if (python.Py_IsInitialized)() == 0 || (python.PyGILState_GetThisThreadState)().is_null() {
            return None;
        }
        let state = (python.PyGILState_Ensure)();
        let line = python.line();
        (python.PyGILState_Release)(state);
        line
    }
}

impl Interpreter {
    /// # Safety
    /// The thread holds the interpreter's lock.
    unsafe fn line(&self) -> Option<String> {
        let present = |object: Object| (!object.is_null()).then_some(object);
        // SAFETY: no object is used if it is null, and each new reference is given back once.
        unsafe {
            let frame = present((self.PyEval_GetFrame)())?;
            let code = (self.PyFrame_GetCode)(frame);
            let name = present((self.PyObject_GetAttrString)(code, c"co_filename".as_ptr()));
            let bytes = name.and_then(|name| present((self.PyUnicode_EncodeFSDefault)(name)));
            let line = bytes.map(|bytes| {
                let file = CStr::from_ptr((self.PyBytes_AsString)(bytes)).to_string_lossy();
                format!("{file}:{}", (self.PyFrame_GetLineNumber)(frame))
            });
            [Some(code), name, bytes].into_iter().flatten().for_each(|it| (self.Py_DecRef)(it));
            line
        }
    }
}
