//! Certificate compression (RFC 8879). rustls's own features for it would change every other user of rustls in a
//! program, and its Brotli takes many milliseconds over a chain.

use std::sync::{Arc, OnceLock};

use brotli::enc::BrotliEncoderParams;
use handclasp_crypto::aside;
use rustls::compress::{CertCompressor, CompressionCache, CompressionFailed, CompressionLevel};
use rustls::{CertificateCompressionAlgorithm, ServerConfig};

/// The compressed forms of one chain, each made for the first client that asks for it.
#[derive(Clone, Debug, Default)]
pub(super) struct Compressed(OnceLock<Arc<CompressionCache>>);

impl Compressed {
    pub(super) fn offer(&self, config: &mut ServerConfig) {
        // Each algorithm, with and without a staple.
        config.cert_compression_cache = self.0.get_or_init(|| Arc::new(CompressionCache::new(4))).clone();
        config.cert_compressors = vec![&Brotli, &Zlib];
    }
}

#[derive(Debug)]
struct Brotli;

impl CertCompressor for Brotli {
    fn compress(&self, input: Vec<u8>, _: CompressionLevel) -> Result<Vec<u8>, CompressionFailed> {
        let (settings, mut output) =
            (BrotliEncoderParams { quality: 5, lgwin: 16, ..Default::default() }, Vec::new());
        aside(|| brotli::BrotliCompress(&mut &input[..], &mut output, &settings))
            .map_err(|_| CompressionFailed)?;
        Ok(output)
    }

    fn algorithm(&self) -> CertificateCompressionAlgorithm {
        CertificateCompressionAlgorithm::Brotli
    }
}

#[derive(Debug)]
struct Zlib;

impl CertCompressor for Zlib {
    fn compress(&self, input: Vec<u8>, _: CompressionLevel) -> Result<Vec<u8>, CompressionFailed> {
        Ok(aside(|| miniz_oxide::deflate::compress_to_vec_zlib(&input, 9)))
    }

    fn algorithm(&self) -> CertificateCompressionAlgorithm {
        CertificateCompressionAlgorithm::Zlib
    }
}
