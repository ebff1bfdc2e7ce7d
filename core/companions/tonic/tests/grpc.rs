//! `serve`, as a real client sees it.

use std::sync::mpsc;

use handclasp_tests::companion::Running;
use handclasp_tests::grpc::Grpc;
use handclasp_tests::tenant::Tenant;
use handclasp_tests::tenant_checks;
use handclasp_tests::wire::{PATIENCE, tcp, wait_until};
use tonic::service::InterceptorLayer;
use tonic_health::ServingStatus;
use tonic_health::server::health_reporter;

#[test]
fn a_refusal_has_a_grpc_status_and_says_why() {
    let Some(grpc) = Grpc::find() else { return };
    let server = Running::new(&grpc.engine(), async |listener| {
        handclasp_tonic::serve(listener, |mut server| server.add_service(health_reporter().1)).await.unwrap();
    });
    assert_eq!(
        ["a.test", "b.test", "c.test"].map(|authority| grpc.check(server.address, "a.test", authority)),
        [
            "SERVING",
            "UNAVAILABLE this authority needs a connection of its own",
            "UNIMPLEMENTED this authority is not served here"
        ]
    );
}

#[test]
fn a_tenants_client_cannot_call_another_tenant() {
    let Some(grpc) = Grpc::find() else { return };
    let (a, b) = (Tenant::new("a"), Tenant::new("b"));
    grpc.site.write("ca.crt", a.ca.pem()).write_leaf("client.pem", &a.member);
    let server = Running::new(&tenant_checks::engine(&[&a, &b]), async |listener| {
        handclasp_tonic::serve(listener, |mut server| server.add_service(health_reporter().1)).await.unwrap();
    });
    assert_eq!(
        [&a.host, &b.host].map(|authority| grpc.check(server.address, &a.host, authority)),
        ["SERVING", "UNAVAILABLE this authority needs a connection of its own"]
    );
}

#[test]
fn a_call_has_its_addresses_where_tonic_keeps_them() {
    let Some(grpc) = Grpc::find() else { return };
    let (seen, calls) = mpsc::channel();
    let witness = InterceptorLayer::new(move |request: tonic::Request<()>| {
        seen.send((request.remote_addr().map(|peer| peer.ip()), request.local_addr())).unwrap();
        Ok(request)
    });
    let server = Running::new(&grpc.engine(), async |listener| {
        let health = health_reporter().1;
        handclasp_tonic::serve(listener, |server| server.layer(witness).add_service(health)).await.unwrap();
    });
    assert_eq!(grpc.check(server.address, "a.test", "a.test"), "SERVING");
    assert_eq!(calls.recv_timeout(PATIENCE), Ok((Some(server.address.ip()), Some(server.address))));
}

#[test]
fn a_drain_tells_the_client_to_go_despite_a_silent_socket_and_lets_its_call_finish() {
    let Some(grpc) = Grpc::find() else { return };
    let (reporter, health) = health_reporter();
    let server = Running::new(&grpc.engine(), async |listener| {
        handclasp_tonic::serve(listener, |mut server| server.add_service(health)).await.unwrap();
    });
    let mut client = grpc.start("watch", server.address, "a.test", "a.test");
    wait_until("its call is open", || client.stdout() == "SERVING\n");
    let _silent = tcp(server.address);
    server.drain();
    wait_until("it is told to go", || client.stdout().ends_with("told to go\n"));
    assert!(!server.task.is_finished());

    server.runtime.block_on(reporter.set_service_status("", ServingStatus::NotServing));
    assert!(client.wait().success());
    assert_eq!(client.stdout(), "SERVING\ntold to go\nNOT_SERVING\n");
    wait_until("`serve` returns", || server.task.is_finished());
}
