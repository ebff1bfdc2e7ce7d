//! The library is built as its architecture page says.

use handclasp_tests::library_sources;

#[test]
fn imports_run_one_way() {
    let page = include_str!("../../../docs/architecture.md");
    let rows = page.split_once("## Layers").unwrap().1.lines().skip_while(|line| !line.starts_with("|---"));
    let cells = rows.skip(1).map_while(|row| row.split('|').nth(2));
    let order = Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    let rank = |name: &str| order.iter().position(|module| *module == name);

    let mut faults = Vec::new();
    for (path, text) in library_sources().iter().filter(|(path, _)| path != "lib.rs") {
        let own =
            rank(path.split(['/', '.']).next().unwrap()).unwrap_or_else(|| panic!("{path} is in no layer"));
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        for path_used in code.flat_map(|line| line.split("crate::").skip(1)) {
            let used =
                path_used.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap();
            if rank(used).is_none_or(|used| used < own) {
                faults.push(format!("{path}: crate::{path_used}"));
            }
        }
    }
    assert!(faults.is_empty(), "these point upwards, or go round by the crate's root: {faults:#?}");
}

#[test]
fn unsafe_is_allowed_in_one_file() {
    let allowing = library_sources().into_iter().filter(|(_, text)| text.contains("unsafe_code"));
    assert_eq!(Vec::from_iter(allowing.map(|(path, _)| path)), ["base/sys.rs"]);
}
