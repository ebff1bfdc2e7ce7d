//! The checks that all companions share. tonic takes HTTP/1.1 for gRPC-Web, and axum's routes beside its services.

use axum::body::Bytes;
use axum::http::HeaderMap;
use handclasp::Engine;
use handclasp_tests::companion::{IDLE, Running};
use handclasp_tests::tenant_checks;
use tonic::service::Routes;

mod serve {
    use super::*;

    handclasp_tests::http_checks!(start);

    #[test]
    fn each_tenant_is_served_its_own_host_and_no_other() {
        tenant_checks::each_client_is_served_its_own_host_and_no_other(start);
    }

    fn start(engine: &Engine) -> Running {
        Running::new(engine, async |listener| {
            let build = |server: tonic::transport::Server<_>| server.accept_http1(true).add_routes(routes());
            handclasp_tonic::serve(listener, build).await.unwrap();
        })
    }
}

mod incoming {
    use super::*;

    handclasp_tests::http_checks!(start);

    #[test]
    fn it_serves_no_one_once_there_are_tenants() {
        tenant_checks::no_one_is_served_once_there_are_tenants(start, "use `handclasp_tonic::serve`");
    }

    fn start(engine: &Engine) -> Running {
        Running::new(engine, async |listener| {
            let server = tonic::transport::Server::builder().accept_http1(true);
            let router = server.layer(handclasp_axum::VouchLayer::new()).add_routes(routes());
            let incoming = handclasp_tonic::Incoming::new(listener);
            router.serve_with_incoming_shutdown(incoming, std::future::pending()).await.unwrap();
        })
    }
}

fn routes() -> Routes {
    let answer = async |headers: HeaderMap, _: Bytes| {
        if headers.contains_key("slow") {
            tokio::time::sleep(IDLE * 3).await;
        }
    };
    axum::Router::new().fallback(answer).into()
}
