//! Outside programs, which a test may do without, except in CI.

use std::env;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

/// The first program of that name in `HANDCLASP_TOOLS` or on the path. Without one, the test should return.
pub fn program(name: &str) -> Option<PathBuf> {
    program_where(name, name, "--version", |_| true)
}

/// An `openssl` that has ML-KEM, which came in 3.5.
pub fn openssl_with_ml_kem() -> Option<PathBuf> {
    program_where("openssl", "OpenSSL 3.5 or later", "version", has_ml_kem)
}

/// A `curl` on such an OpenSSL.
pub fn curl_with_ml_kem() -> Option<PathBuf> {
    program_where("curl", "curl on OpenSSL 3.5 or later", "--version", has_ml_kem)
}

/// The first program of that name whose answer to `flag` is `suitable`.
pub fn program_where(
    name: &str,
    wanted: &str,
    flag: &str,
    suitable: impl Fn(&str) -> bool,
) -> Option<PathBuf> {
    let folders = folders_in(["HANDCLASP_TOOLS", "PATH"]).chain([PathBuf::from("/usr/sbin")]);
    let found = folders.map(|folder| folder.join(name)).filter(|path| path.is_file()).find(|path| {
        Command::new(path)
            .arg(flag)
            .output()
            .is_ok_and(|output| suitable(&String::from_utf8_lossy(&output.stdout)))
    });
    if found.is_none() {
        assert!(env::var("CI").as_deref() != Ok("true"), "CI must install {wanted}");
        // The test harness hides `eprintln!` for a test that passes.
        let test = std::thread::current();
        let notice = format!("SKIPPED {}: needs {wanted}\n", test.name().unwrap_or("a test"));
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    found
}

/// The folders that these variables list, in that order.
pub fn folders_in(variables: [&str; 2]) -> impl Iterator<Item = PathBuf> {
    variables.into_iter().filter_map(env::var_os).flat_map(|list| Vec::from_iter(env::split_paths(&list)))
}

/// Whether the OpenSSL that `banner` names is 3.5 or later.
pub fn has_ml_kem(banner: &str) -> bool {
    let after_name = banner.split_once("OpenSSL").map_or("", |(_, rest)| rest).trim_start_matches([' ', '/']);
    Vec::from_iter(after_name.split('.').take(2).map_while(|number| number.parse::<u32>().ok())) >= vec![3, 5]
}
