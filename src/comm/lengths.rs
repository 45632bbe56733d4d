//! Errors about the lengths of messages. The layers below count bytes, and the user counts elements.

use farside_core::{Error, ErrorClass};

/// Says a message that did not fit its receive in elements of `T`. Other errors stay as they are.
#[inline]
pub(super) fn in_elements<T>(error: Error) -> Error {
    reword(&error, size_of::<T>()).unwrap_or(error)
}

/// Every number from the one before "bytes" on is a length.
#[cold]
fn reword(error: &Error, size: usize) -> Option<Error> {
    let text = error.to_string();
    let mut words = Vec::from_iter(text.split(' ').map(String::from));
    let is_mismatch = matches!(error.class(), ErrorClass::Truncate | ErrorClass::Count);
    let unit = words.iter().position(|word| word == "bytes").filter(|_| is_mismatch)?;
    words[unit] = "elements".into();
    for word in &mut words[unit.checked_sub(1)?..] {
        if let Ok(bytes) = word.parse::<usize>() {
            // Part of an element is best said in bytes.
            *word = bytes.checked_div(size).filter(|len| len * size == bytes)?.to_string();
        }
    }
    Some(Error::new(error.class(), words.join(" ")))
}
