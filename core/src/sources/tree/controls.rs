//! Carries control characters past the parser, which refuses them even in quotes.
//!
//! JSON need not escape most of them, so any annotation from an API server may have one. Each is moved to the last plane of
//! Unicode, which is for private use, and moved back in the values that are read.

use zeroize::Zeroizing;

/// None if there is nothing to hide.
pub(super) fn hide(text: &str) -> Option<Zeroizing<String>> {
    let count = text.matches(is_refused).count();
    (count > 0).then(|| {
        let hide = |own| char::from_u32(PLANE + u32::from(own)).filter(|_| is_refused(own)).unwrap_or(own);
        convert(text, text.len() + 3 * count, hide)
    })
}

pub(super) fn reveal(value: &str) -> Zeroizing<String> {
    let hidden = |own| char::from_u32(u32::from(own).checked_sub(PLANE)?).filter(|it| is_refused(*it));
    convert(value, value.len(), |own| hidden(own).unwrap_or(own))
}

/// With all its `room` from the start, since growing would leave a copy that is not wiped.
fn convert(text: &str, room: usize, each: impl Fn(char) -> char) -> Zeroizing<String> {
    let mut converted = Zeroizing::new(String::with_capacity(room));
    converted.extend(text.chars().map(each));
    converted
}

/// A NUL is left to be refused: it shows a file that is damaged, or no text.
fn is_refused(character: char) -> bool {
    matches!(character, '\u{fffe}' | '\u{ffff}')
        || character.is_control() && !matches!(character, '\0' | '\t' | '\n' | '\r')
}

const PLANE: u32 = 0x10_0000;
