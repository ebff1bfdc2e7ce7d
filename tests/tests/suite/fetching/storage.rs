//! A storage that fails, and one that an earlier release wrote.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex};

use handclasp::Engine;
use handclasp::config::ConfigBuilder;
use handclasp_acme::{Fetcher, Storage, StorageError, async_trait};
use handclasp_tests::pki::Ca;
use handclasp_tests::tools::program;
use handclasp_tests::wire::Echo;
use serde_json::json;

use super::*;

/// In memory. Once `fills_at` has held for a write, it takes no more.
#[derive(Clone, Default)]
struct Disk(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    values: BTreeMap<String, (Vec<u8>, String)>,
    writes: u64,
    fills_at: Option<fn(&str, &str) -> bool>,
    is_full: bool,
}

#[async_trait]
impl Storage for Disk {
    async fn get(&self, key: &str) -> Result<Option<(Vec<u8>, String)>, StorageError> {
        Ok(self.0.lock().unwrap().values.get(key).cloned())
    }

    async fn put(
        &self,
        key: &str,
        value: &[u8],
        expected: Option<&str>,
    ) -> Result<Option<String>, StorageError> {
        let mut disk = self.0.lock().unwrap();
        disk.is_full |= disk.fills_at.is_some_and(|fills| fills(key, str::from_utf8(value).unwrap()));
        disk.writes += 1;
        let version = disk.writes.to_string();
        if disk.is_full {
            return Err("no space left".into());
        } else if disk.values.get(key).map(|(_, version)| &**version) != expected {
            return Ok(None);
        }
        disk.values.insert(key.into(), (value.into(), version.clone()));
        Ok(Some(version))
    }

    async fn delete(&self, key: &str, expected: &str) -> Result<(), StorageError> {
        self.0.lock().unwrap().values.retain(|own, (_, version)| own != key || version != expected);
        Ok(())
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>, StorageError> {
        Ok(self.0.lock().unwrap().values.keys().filter(|key| key.starts_with(prefix)).cloned().collect())
    }
}

#[test]
fn a_disk_that_fills_costs_one_order_and_what_was_issued_is_served_and_saved_later() {
    let before_the_order: fn(&str, &str) -> bool = |key, _| key.ends_with("order.json");
    let during_it: fn(&str, &str) -> bool =
        |key, value| key.ends_with("order.json") && value.contains("https://");
    for (fills_at, orders) in [(before_the_order, 0), (during_it, 1)] {
        let Some(pebble) = Pebble::start(&json!({})) else { return };
        let (disk, path) =
            (Disk::default(), pebble.site.write("own.yaml", config(&pebble, "", "")).path("own.yaml"));
        disk.0.lock().unwrap().fills_at = Some(fills_at);
        let engine = Engine::new(ConfigBuilder::from_yaml_file(path).unwrap().build().unwrap()).unwrap();
        let _server = handclasp::server::Server::builder(&engine).workers(1).start(|_| Echo).unwrap();
        let fetcher = Fetcher::builder(&engine).storage(disk.clone()).start().unwrap();
        wait_until("it has failed again and again", || fetcher.stats().counts()[0].failed >= 3);
        wait_until("it says why", || engine.diagnostics().to_string().contains("no space left"));
        let early = served(&pebble, NAME);
        assert_eq!((pebble.orders(), early.iter().count()), (orders, orders));

        let mut contents = disk.0.lock().unwrap();
        (contents.fills_at, contents.is_full) = (None, false);
        drop(contents);
        fetcher.refresh();
        wait_until("it is saved", || {
            disk.0.lock().unwrap().values.keys().any(|key| key.ends_with("certificate.pem"))
        });
        wait_until("all is well", || engine.diagnostics().is_empty());
        assert!(pebble.orders() == 1 && (early.is_none() || early == served(&pebble, NAME)));
    }
}

#[test]
fn a_full_folder_or_one_whose_locks_do_not_work_is_named_and_costs_no_order() {
    let (Some(pebble), Some(strace)) = (Pebble::start(&json!({})), program("strace")) else { return };
    pebble.site.write("handclasp.yaml", config(&pebble, "", ""));
    for (fault, expected) in [
        ("fsync:error=ENOSPC", "on a disk with room"),
        ("flock:error=ENOLCK", "cannot be locked"),
        ("flock:retval=0", "a file system whose locks work"),
    ] {
        let mut command = Command::new(&strace);
        // With -D the server is our own child.
        command.current_dir(pebble.site.path("")).args([
            "-Dfqq",
            "-o/dev/null",
            "-etrace=flock,fsync",
            &format!("-einject={fault}"),
        ]);
        command.arg(pebble.site.command(&[]).get_program()).args(["serve", "--config=handclasp.yaml"]);
        let mut server = pebble.site.spawn(command);
        assert!(server.wait_for_log(expected).contains("state_unusable"));
        server.signal(Signal::KILL);
        server.wait();
    }
    assert_eq!((pebble.orders(), pebble.counts()), (0, (0, 0)));
}

#[test]
fn a_version_1_state_folder_is_served_from_and_left_as_it_is() {
    let (site, leaf) = (Site::new(), Ca::new("ca").server(&[NAME]));
    let names = format!("state/acme/127-0-0-1-1-dir-1f384493cc9b271b/names/{NAME}");
    site.write("state/handclasp-state-version", "handclasp-state v1\n").write(&format!("{names}/lock"), "");
    site.write(&format!("{names}/certificate.pem"), leaf.key_pem.clone() + &leaf.chain_pem);
    let config = format!(
        "acme: {{directory: 'https://127.0.0.1:1/dir', accept_terms: true, state_dir: state}}\n\
         ports: [{{listen: '127.0.0.1:0', listeners: [{{certificates: [{{acme: [{NAME}]}}]}}]}}]"
    );
    let (code, said, _) = site.write("handclasp.yaml", config).run(&["check", "--config=handclasp.yaml"]);
    assert!(
        code == 0 && said.contains(&format!("acme:{NAME}")) && !said.contains("has been issued"),
        "{said}"
    );
    assert_eq!(files_below(&site.path("state")).len(), 3);
}

#[test]
fn an_order_that_outlived_its_certificate_s_save_is_not_taken_for_the_renewal() {
    let Some(pebble) = Pebble::start(&json!({"certificateValidityPeriod": 15})) else { return };
    let (server, mut order) = (pebble.site.serve_yaml(&config(&pebble, "", ""), &ADMIN), None);
    wait_until("an order is placed", || {
        order = stored(&pebble, "order.json").and_then(|path| Some((fs::read_to_string(&path).ok()?, path)));
        order.as_ref().is_some_and(|(text, _)| text.contains("https://"))
    });
    let (first, (text, path)) = (await_certificate(&pebble, NAME, None), order.unwrap());
    fs::write(path, text).unwrap();
    await_certificate(&pebble, NAME, Some(&first));
    assert_eq!(server.stderr().matches("obtained a certificate").count(), pebble.orders());
}

#[test]
fn an_order_that_version_1_left_is_taken_up() {
    let Some(pebble) = Pebble::start(&json!({})) else { return };
    let (config, order) =
        (config(&pebble, "", ""), || fs::read_to_string(stored(&pebble, "order.json")?).ok());
    let mut server = pebble.site.serve_yaml(&config, &ADMIN);
    wait_until("an order is placed", || order().is_some_and(|order| order.contains("https://")));
    server.signal(Signal::TERM);
    server.wait();
    // It had just these three keys, and a crash could leave a draft beside it.
    if let (Some(path), Some(own)) = (stored(&pebble, "order.json"), order()) {
        let own: serde_json::Value = own.parse().unwrap();
        fs::write(&path, json!({"url": own["url"], "names": [NAME], "key": own["key"]}).to_string()).unwrap();
        fs::write(path.with_file_name(".tmpAbCdEf"), "half").unwrap();
    }
    let _server = pebble.site.serve_yaml(&config, &ADMIN);
    await_certificate(&pebble, NAME, None);
    assert_eq!((pebble.orders(), pebble.counts(), stored(&pebble, ".tmpAbCdEf")), (1, (1, 1), None));
}
