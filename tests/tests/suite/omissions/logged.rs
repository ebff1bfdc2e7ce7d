//! A watcher that was given no `on_reload` still says what is wrong.

use handclasp::watch::Watcher;
use handclasp_tests::log;
use handclasp_tests::serve::wait_until;

use super::*;

#[test]
fn a_watcher_with_no_callback_logs_each_new_fault_once() {
    log::listen();
    let world = World::new();
    let count = |name| log::errors_with(&world.site.path(name).display().to_string());
    let config = world.yaml(&file("", "{ca_files: [a.crt, b.crt]}")).unwrap();
    let engine = Engine::new(config).unwrap();
    let _watcher = Watcher::builder(&engine).start().unwrap();
    for name in ["a.crt", "b.crt"] {
        world.site.write(name, "garbage");
        wait_until("the fault is logged", || count(name) > 0);
    }
    assert_eq!((count("a.crt"), count("b.crt")), (1, 1));
}
