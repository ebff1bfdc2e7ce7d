//! Refusals in gRPC's terms.

/// The headers that refuse a gRPC call, in the place of the HTTP `status` that [`Session::vouch`](crate::Session::vouch)
/// gave. None if `content_type`, which is the request's, is not gRPC's.
///
/// A gRPC client takes 421 for `UNKNOWN`, and shows no reason. So answer 200 with these, that content type and no body.
///
/// ```
/// let [status, _message] = handclasp::grpc_refusal(b"application/grpc+proto", 421).unwrap();
/// assert_eq!(status, ("grpc-status", "14"));
/// assert_eq!(handclasp::grpc_refusal(b"text/plain", 421), None);
/// ```
pub fn grpc_refusal(content_type: &[u8], status: u16) -> Option<[(&'static str, &'static str); 2]> {
    let (code, message) = match status {
        421 => (UNAVAILABLE, "this authority needs a connection of its own"),
        404 => (UNIMPLEMENTED, "this authority is not served here"),
        431 => (RESOURCE_EXHAUSTED, "there is too much metadata"),
        400 => (INTERNAL, "the call has no clear authority"),
        _ => (INTERNAL, "the server cannot check the call"),
    };
    content_type
        .starts_with(b"application/grpc")
        .then_some([("grpc-status", code), ("grpc-message", message)])
}

const RESOURCE_EXHAUSTED: &str = "8";
const UNIMPLEMENTED: &str = "12";
const INTERNAL: &str = "13";
const UNAVAILABLE: &str = "14";
