//! A watcher that was given no `on_reload` still says what is wrong.

use std::fmt::Debug;
use std::sync::Mutex;

use handclasp::watch::Watcher;
use handclasp_tests::serve::wait_until;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use super::*;

#[test]
fn a_watcher_with_no_callback_logs_each_new_fault_once() {
    // The watcher has a thread of its own, so this hears the other tests too.
    tracing::subscriber::set_global_default(Errors).unwrap();
    let world = World::new();
    let count = |name| {
        let path = world.site.path(name).display().to_string();
        ERRORS.lock().unwrap().iter().filter(|line| line.contains(&path)).count()
    };
    let config = world.yaml(&file("", "{ca_files: [a.crt, b.crt]}")).unwrap();
    let engine = Engine::new(config).unwrap();
    let _watcher = Watcher::builder(&engine).start().unwrap();
    for name in ["a.crt", "b.crt"] {
        world.site.write(name, "garbage");
        wait_until("the fault is logged", || count(name) > 0);
    }
    assert_eq!((count("a.crt"), count("b.crt")), (1, 1));
}

static ERRORS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Errors;

impl Subscriber for Errors {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::ERROR
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, value: &dyn Debug| ERRORS.lock().unwrap().push(format!("{value:?}")));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
