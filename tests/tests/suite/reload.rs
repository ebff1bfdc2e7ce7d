//! Files that change under a running engine.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use handclasp::config::{
    CertificateConfig, ClientMode, ClientValidation, ConfigBuilder, CrlPolicy, PortConfig,
};
use handclasp::watch::{Detection, Reload, Watcher};
use handclasp::{Diagnostic, Diagnostics, Engine, Port};
use handclasp_tests::client::Client;
use handclasp_tests::config;
use handclasp_tests::pair::connect;
use handclasp_tests::pki::{Ca, Leaf};
use handclasp_tests::serve::{PATIENCE, wait_until};
use tempfile::TempDir;

#[test]
fn every_way_of_changing_a_file_is_noticed() {
    type Change = fn(&Path, &Leaf);
    type Listing = fn(&Path) -> CertificateConfig;
    let ways: [(&str, Change); 6] = [
        ("in place", |root, leaf| write_pair(&root.join("live"), leaf)),
        ("by rename", |root, leaf| {
            write_pair(&root.join("new"), leaf);
            for name in FILES {
                fs::rename(root.join("new").join(name), root.join("live").join(name)).unwrap();
            }
        }),
        ("deleted, then written", |root, leaf| {
            let _ = fs::remove_dir_all(root.join("live"));
            write_pair(&root.join("live"), leaf);
        }),
        ("by a Kubernetes swap", |root, leaf| {
            let version = format!("..{}", leaf.serial).replace(':', "");
            write_pair(&root.join("live").join(&version), leaf);
            relink(&version, &root.join("live/..data"));
            for name in FILES {
                let _ = symlink(Path::new("..data").join(name), root.join("live").join(name));
            }
        }),
        ("through links to another folder", |root, leaf| {
            write_pair(&root.join("archive"), leaf);
            for name in FILES {
                let _ = symlink(root.join("archive").join(name), root.join("live").join(name));
            }
        }),
        ("by moving a link to its folder", |root, leaf| {
            let version = root.join(format!("..{}", leaf.serial));
            write_pair(&version, leaf);
            let _ = fs::remove_dir(root.join("live"));
            relink(version, &root.join("live"));
        }),
    ];
    let listings: [(&str, Listing); 3] = [
        ("singly", |root| CertificateConfig::pair(root.join("live/tls.crt"), root.join("live/tls.key"))),
        ("as a folder", |root| CertificateConfig::folder(root.join("live"))),
        ("as a subfolder", |root| CertificateConfig::folder(root)),
    ];
    let ca = Ca::new("ca");
    // Side by side, because each case that polls spends seconds waiting.
    thread::scope(|scope| {
        for ((way, change), (listing, list)) in
            ways.into_iter().flat_map(|way| listings.map(|each| (way, each)))
        {
            for detection in [Detection::Events, Detection::Polling] {
                let ca = &ca;
                scope.spawn(move || {
                    let root = TempDir::new().unwrap();
                    fs::create_dir(root.path().join("live")).unwrap();
                    change(root.path(), &ca.server(&[NAME]));
                    let engine =
                        Engine::new(config([PortConfig::named("p").certificate(list(root.path()))])).unwrap();
                    let _watcher = Watcher::builder(&engine).detection(detection).start().unwrap();
                    for _ in 0..2 {
                        let leaf = ca.server(&[NAME]);
                        change(root.path(), &leaf);
                        wait_until(&format!("{way}, {listing}, {detection:?}"), || {
                            serves(&engine.ports()[0], &leaf)
                        });
                    }
                });
            }
        }
    });
}

#[test]
fn a_half_written_pair_keeps_the_last_good_one_and_holds_back_no_crl() {
    let folder = Folder::new();
    let (old, new, user) = (folder.ca.server(&[NAME]), folder.ca.server(&[NAME]), folder.ca.client("user"));
    write_pair(folder.root.path(), &old);
    folder.write("clients.crl", &folder.ca.crl(&[]));
    let validation = ClientValidation::require(folder.ca.source()).crl(folder.path("clients.crl"));
    let engine = Engine::new(config([folder.port("p").client_validation(validation)])).unwrap();
    let (_watcher, port) = (Watcher::builder(&engine).start().unwrap(), engine.ports().remove(0));
    let other = Client::default().presenting(&folder.ca.client("other"));
    let served = || connect(&port, &fresh(&other), NAME).unwrap().served().clone();

    folder.write("tls.key", &new.key_pem);
    folder.write("clients.crl", &folder.ca.crl(&[&user]));
    wait_until("the revocation", || connect(&port, &Client::default().presenting(&user), NAME).is_err());
    wait_until("the alarm", || errors(&engine.diagnostics()) == ["key_mismatch"]);
    assert_eq!(served(), old.chain[0]);
    folder.write("tls.crt", &new.chain_pem);
    wait_until("the new pair", || served() == new.chain[0] && !engine.diagnostics().has_errors());
}

#[test]
fn a_broken_ca_on_one_port_holds_back_no_other() {
    let folder = Folder::new();
    let next = Ca::new("next");
    write_pair(folder.root.path(), &folder.ca.server(&[NAME]));
    let ports = ["a", "b"].map(|name| {
        folder.write(name, folder.ca.pem());
        folder.port(name).client_validation(ClientValidation::require(folder.path(name)))
    });
    let engine = Engine::new(config(ports)).unwrap();
    folder.write("a", &next.pem()[..200]);
    folder.write("b", next.pem());
    assert_eq!(errors(&engine.reload_files()), ["truncated_file"]);
    let admitted = |ca: &Ca| {
        let user = ca.client("user");
        Vec::from_iter(
            engine
                .ports()
                .iter()
                .map(|port| connect(port, &Client::default().presenting(&user), NAME).is_ok()),
        )
    };
    assert_eq!((admitted(&folder.ca), admitted(&next)), (vec![false, false], vec![false, true]));
}

#[test]
fn a_broken_configuration_leaves_the_last_good_one_whose_files_still_reload() {
    let folder = Folder::new();
    write_pair(folder.root.path(), &folder.ca.server(&[NAME]));
    folder.write("ca.crt", folder.ca.pem());
    let yaml = "ports:\n- listen: 127.0.0.1:8443\n  listeners:\n  - certificates: [{cert_file: tls.crt, key_file: tls.key}]\n";
    folder.write("config.yaml", yaml);
    let path = folder.path("config.yaml");
    let load = move || ConfigBuilder::from_yaml_file(&path)?.build();
    let engine = Engine::new(load().unwrap()).unwrap();
    let port = engine.ports().remove(0);
    // Before the watcher starts, where no event can tell of it.
    folder.write("config.yaml", &format!("{yaml}tls: {{profile: modern}}\n"));
    let (sender, reloads) = mpsc::channel::<Reload>();
    let builder = Watcher::builder(&engine).config([folder.path("config.yaml")], load);
    let _watcher = builder.on_reload(move |reload| drop(sender.send(reload.clone()))).start().unwrap();
    let next = |wanted: fn(&Reload) -> bool| while !wanted(&reloads.recv_timeout(PATIENCE).unwrap()) {};
    wait_until("the early change", || port.profile().name() == "modern");

    folder.write("config.yaml", "ports: [");
    next(Reload::config_rejected);
    let leaf = folder.ca.server(&[NAME]);
    write_pair(folder.root.path(), &leaf);
    next(|reload| reload.config_rejected() && reload.diagnostics().has_errors());
    wait_until("the new pair", || serves(&port, &leaf));
    assert_eq!(port.profile().name(), "modern");

    folder.write(
        "config.yaml",
        &format!("{yaml}tls: {{profile: modern}}\nclient_validation: {{ca_files: [ca.crt]}}\n"),
    );
    next(|reload| !reload.config_rejected());
    assert_eq!(port.client_mode(), ClientMode::Require);
    let replacement = Ca::new("replacement");
    folder.write("ca.crt", replacement.pem());
    let user = replacement.client("user");
    wait_until("the newly named file", || connect(&port, &Client::default().presenting(&user), NAME).is_ok());
}

#[test]
fn a_configuration_read_while_it_is_written_again_the_same_is_not_applied() {
    let folder = Folder::new();
    write_pair(folder.root.path(), &folder.ca.server(&[NAME]));
    folder.write("ca.crt", folder.ca.pem());
    let half = "ports:\n- listen: 127.0.0.1:8443\n  listeners:\n  - certificates: [{cert_file: tls.crt, key_file: tls.key}]\n";
    let whole = format!("{half}client_validation: {{ca_files: [ca.crt]}}\n");
    folder.write("config.yaml", &whole);
    let path = folder.path("config.yaml");
    let engine = Engine::new(ConfigBuilder::from_yaml_file(&path).unwrap().build().unwrap()).unwrap();
    let (generation, mut interrupt) = (engine.generation(), true);
    let load = move || {
        if !std::mem::take(&mut interrupt) {
            return ConfigBuilder::from_yaml_file(&path)?.build();
        }
        fs::write(&path, &whole).unwrap();
        // So that the write shows, however coarse the file system's clock is.
        fs::File::options().write(true).open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        ConfigBuilder::from_yaml(half, &path)?.build()
    };
    let _watcher = Watcher::builder(&engine).config([folder.path("config.yaml")], load).start().unwrap();
    wait_until("the first load", || engine.generation() > generation);
    assert_eq!(engine.ports()[0].client_mode(), ClientMode::Require);
}

#[test]
fn a_request_is_answered_whether_or_not_anything_changed() {
    let folder = Folder::new();
    write_pair(folder.root.path(), &folder.ca.server(&[NAME]));
    let engine = Engine::new(config([folder.port("p")])).unwrap();
    let (sender, reloads) = mpsc::channel();
    let builder = Watcher::builder(&engine).detection(Detection::Manual);
    let watcher =
        builder.on_reload(move |reload| sender.send(reload.was_requested()).unwrap()).start().unwrap();
    let leaf = folder.ca.server(&[NAME]);
    write_pair(folder.root.path(), &leaf);
    for _ in 0..2 {
        watcher.reload();
        assert!(reloads.recv_timeout(PATIENCE).unwrap() && serves(&engine.ports()[0], &leaf));
    }
    drop(watcher);
    assert_eq!(reloads.recv(), Err(mpsc::RecvError));
}

#[test]
fn a_hundred_rotations_under_load_fail_no_valid_client() {
    let folder = Folder::new();
    let (steady, banned) = (folder.ca.client("steady"), folder.ca.client("banned"));
    let rotate = |guest_ca: &Ca, revoked: &Leaf| {
        let leaf = folder.ca.server(&[NAME]);
        write_pair(folder.root.path(), &leaf);
        folder.write("ca.crt", &format!("{}{}", guest_ca.pem(), folder.ca.pem()));
        folder.write("clients.crl", &folder.ca.crl(&[&banned, revoked]));
        leaf
    };
    rotate(&Ca::new("first"), &folder.ca.client("first"));
    let validation = ClientValidation::require(folder.path("ca.crt"))
        .crl(folder.path("clients.crl"))
        .missing_crl(CrlPolicy::Admit);
    let engine = Engine::new(config([folder.port("p").client_validation(validation)])).unwrap();
    let (watcher, port) = (Watcher::builder(&engine).start().unwrap(), engine.ports().remove(0));
    let admits = |leaf: &Leaf| connect(&port, &Client::default().presenting(leaf), NAME).is_ok();
    let mut oldest = connect(&port, &Client::default().presenting(&steady), NAME).unwrap();

    let (done, rounds) = (AtomicBool::new(false), AtomicUsize::new(0));
    thread::scope(|scope| {
        let load = [(); 2].map(|()| {
            scope.spawn(|| {
                let returning = Client::default().presenting(&steady);
                while !done.load(Ordering::Relaxed) {
                    connect(&port, &returning, NAME).unwrap();
                    assert!(admits(&steady) && !admits(&banned));
                    rounds.fetch_add(1, Ordering::Relaxed);
                }
            })
        });
        let rotations = scope.spawn(|| {
            for turn in 0..100 {
                let (guest_ca, revoked) = (Ca::new(&format!("guests {turn}")), folder.ca.client("revoked"));
                let (guest, before) = (guest_ca.client("guest"), rounds.load(Ordering::Relaxed));
                assert!(admits(&revoked) && !admits(&guest));
                // Asked for first, so that this reload races the writes.
                watcher.reload();
                let leaf = rotate(&guest_ca, &revoked);
                watcher.reload();
                wait_until("the rotation", || {
                    let guest = connect(&port, &Client::default().presenting(&guest), NAME);
                    guest.is_ok_and(|pair| *pair.served() == leaf.chain[0]) && !admits(&revoked)
                });
                wait_until("the load", || rounds.load(Ordering::Relaxed) > before);
            }
        });
        let rotated = rotations.join();
        done.store(true, Ordering::Relaxed);
        assert!(rotated.is_ok() && load.into_iter().all(|thread| thread.join().is_ok()));
    });
    assert_eq!(oldest.upload(b"still open", usize::MAX), b"still open");
}

struct Folder {
    root: TempDir,
    ca: Ca,
}

impl Folder {
    fn new() -> Self {
        Self { root: TempDir::new().unwrap(), ca: Ca::new("ca") }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn write(&self, name: &str, content: &str) {
        fs::write(self.path(name), content).unwrap();
    }

    fn port(&self, name: &str) -> PortConfig {
        PortConfig::named(name)
            .certificate(CertificateConfig::pair(self.path("tls.crt"), self.path("tls.key")))
    }
}

fn write_pair(folder: &Path, leaf: &Leaf) {
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("tls.key"), &leaf.key_pem).unwrap();
    fs::write(folder.join("tls.crt"), &leaf.chain_pem).unwrap();
}

/// Points `link` at `target` in one step, as the kubelet does.
fn relink(target: impl AsRef<Path>, link: &Path) {
    let staged = link.with_file_name("..data_tmp");
    symlink(target, &staged).unwrap();
    fs::rename(staged, link).unwrap();
}

/// The same client without its tickets, so that it is sent a certificate.
fn fresh(client: &Client) -> Client {
    let mut client = client.clone();
    client.config.resumption = rustls::client::Resumption::disabled();
    client
}

fn serves(port: &Port, leaf: &Leaf) -> bool {
    *connect(port, &Client::default(), NAME).expect("no handshake fails meanwhile").served() == leaf.chain[0]
}

fn errors(found: &Diagnostics) -> Vec<&'static str> {
    found.iter().filter(|each| each.severity() == handclasp::Severity::Error).map(Diagnostic::code).collect()
}

const NAME: &str = "a.test";
const FILES: [&str; 2] = ["tls.key", "tls.crt"];
