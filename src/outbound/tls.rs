//! TLS for everything that the hub connects to.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::settings::TlsFiles;
use crate::settings::text::read_text;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {} for TLS: {problem}", .file.display())]
pub struct TlsFileError {
    file: PathBuf,
    problem: TlsProblem,
}

#[derive(Debug, thiserror::Error)]
enum TlsProblem {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error(transparent)]
    NotPem(#[from] pem::Error),
    #[error("it holds no PEM block of the kind that is needed")]
    NoBlock,
    #[error(transparent)]
    Rejected(#[from] rustls::Error),
}

impl TlsFileError {
    fn new(file: &Path, problem: impl Into<TlsProblem>) -> Self {
        Self {
            file: file.to_owned(),
            problem: problem.into(),
        }
    }
}

static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

pub fn client_config(files: &TlsFiles) -> Result<ClientConfig, TlsFileError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("the provider supports the default versions")
        .with_root_certificates(trusted_roots(files.ca.as_deref())?);

    let Some((certificate_file, key_file)) = &files.identity else {
        return Ok(builder.with_no_client_auth());
    };
    let chain = read_pem::<CertificateDer>(certificate_file)?;
    let first_key = read_pem::<PrivateKeyDer>(key_file)?.remove(0);
    builder
        .with_client_auth_cert(chain, first_key)
        .map_err(|error| TlsFileError::new(key_file, error))
}

/// The system's roots, and those in the file.
fn trusted_roots(ca_file: Option<&Path>) -> Result<RootCertStore, TlsFileError> {
    let mut roots = SYSTEM_ROOTS.clone();
    if let Some(file) = ca_file {
        for certificate in read_pem::<CertificateDer>(file)? {
            roots
                .add(certificate)
                .map_err(|error| TlsFileError::new(file, error))?;
        }
    }
    Ok(roots)
}

/// The file's blocks of one kind, of which there is at least one.
fn read_pem<T: PemObject>(file: &Path) -> Result<Vec<T>, TlsFileError> {
    let text = read_text(file).map_err(|error| TlsFileError::new(file, error))?;
    let blocks = T::pem_slice_iter(text.as_bytes())
        .collect::<Result<Vec<T>, _>>()
        .map_err(|error| TlsFileError::new(file, error))?;
    if blocks.is_empty() {
        return Err(TlsFileError::new(file, TlsProblem::NoBlock));
    }
    Ok(blocks)
}
