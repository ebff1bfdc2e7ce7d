//! The checks that all companions share. tonic takes HTTP/1.1 for gRPC-Web, and axum's routes beside its services.

use axum::body::Bytes;
use axum::http::HeaderMap;
use handclasp::Engine;
use handclasp_tests::companion::{IDLE, Running};
use tonic::service::Routes;

mod serve {
    use super::*;

    handclasp_tests::http_checks!(start);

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
