//! `axum::serve` on the engine's listener.

mod app;

use axum::{Router, routing::get};
use handclasp::Engine;
use handclasp::config::{ClientMode, ClientValidation};
use handclasp::tokio::TlsListener;
use handclasp_axum::{Client, Listener, Tls, VouchLayer};
use handclasp_tests::client::Client as Caller;
use handclasp_tests::companion::{Running, engine};
use handclasp_tests::mtls::{NAME, port_config};
use handclasp_tests::pki::Ca;
use handclasp_tests::{config, serve, tenant_checks, wire};

handclasp_tests::http_checks!(start);

#[test]
fn it_serves_no_one_once_there_are_tenants() {
    tenant_checks::no_one_is_served_once_there_are_tenants(start, "use `handclasp_axum::serve`");
}

#[test]
fn a_handler_can_extract_either_kind_of_connect_info() {
    app::assert_both_kinds_of_connect_info(&start(&engine(100)));
}

#[test]
fn a_handler_gets_the_client_of_its_own_connection() {
    let (ca, runtime) = (Ca::new("ca"), tokio::runtime::Runtime::new().unwrap());
    let port = port_config(
        "https",
        &ca.server(&[NAME]),
        ClientValidation::new(ClientMode::Optional).ca(ca.source()),
    );
    let engine = Engine::new(config([port])).unwrap();
    let address = runtime.block_on(async {
        let socket = tokio::net::TcpListener::bind(wire::loopback()).await.unwrap();
        let listener = Listener::new(TlsListener::new(&engine, "https", socket).unwrap());
        let address = axum::serve::Listener::local_addr(&listener).unwrap();
        let app = Router::new().route("/", get(|client: Client| async move { client.subject().to_owned() }));
        tokio::spawn(axum::serve(listener, app.into_make_service_with_connect_info::<Tls>()).into_future());
        address
    });
    let ask = |caller: Caller| serve::get(&mut wire::dial(address, &caller, NAME), "/").ok();
    for name in ["deck", "hook"] {
        assert_eq!(ask(Caller::default().presenting(&ca.client(name))), Some((200, format!("CN={name}"))));
    }
    assert_eq!(ask(Caller::default()), Some((403, String::new())));
    assert_eq!(ask(Caller::default().presenting(&Ca::new("other").client("deck"))), None);
}

fn start(engine: &Engine) -> Running {
    Running::new(engine, async |listener| {
        let listener = Listener::new(listener);
        let signal = listener.winding_down();
        let app = app::app().layer(VouchLayer::new()).into_make_service_with_connect_info::<Tls>();
        axum::serve(listener, app).with_graceful_shutdown(signal).await.unwrap();
    })
}
