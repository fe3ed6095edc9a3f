//! What is wrong with a server's certificate, and what to change.

use std::error::Error;
use std::io;

use rustls::CertificateError;

/// Unlike rustls's own messages, these quote nothing of the certificate.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum CertificateProblem {
    #[error("its certificate is from an unknown issuer")]
    UnknownIssuer,
    #[error(
        "its certificate is for another name; the host must be in its subjectAltName, since a CN does not count"
    )]
    WrongName,
    #[error(
        "its certificate is of X.509 version 1; issue it again with a subjectAltName, which makes it version 3"
    )]
    Version1,
    #[error(
        "its certificate is that of an authority; issue it again with basicConstraints=CA:FALSE and a subjectAltName"
    )]
    Authority,
    #[error("its certificate has expired; renew it")]
    Expired,
    #[error("its certificate is not valid yet; check both clocks")]
    NotYetValid,
    #[error("its certificate is not for a server; issue it again with extendedKeyUsage=serverAuth")]
    WrongPurpose,
    #[error(
        "its certificate cannot be verified; issue it again with SHA-256, and a P-256 key or RSA of 2,048 bits or more"
    )]
    Unverifiable,
}

impl CertificateProblem {
    /// Looks through an error and its causes.
    pub fn behind(error: &(dyn Error + 'static)) -> Option<Self> {
        if let Some(rustls::Error::InvalidCertificate(cause)) = error.downcast_ref() {
            return Some(Self::of(cause));
        }
        if let Some(problem) = error.downcast_ref() {
            return Some(*problem);
        }
        // An I/O error's `source` skips the error that it wraps.
        match error.downcast_ref::<io::Error>() {
            Some(wrapper) => Self::behind(wrapper.get_ref()?),
            None => Self::behind(error.source()?),
        }
    }

    fn of(error: &CertificateError) -> Self {
        use CertificateError::*;

        match error {
            UnknownIssuer => Self::UnknownIssuer,
            NotValidForName | NotValidForNameContext { .. } => Self::WrongName,
            Expired | ExpiredContext { .. } => Self::Expired,
            NotValidYet | NotValidYetContext { .. } => Self::NotYetValid,
            InvalidPurpose | InvalidPurposeContext { .. } => Self::WrongPurpose,
            // rustls passes these on as webpki's errors, whose type it does not export.
            Other(other) => match other.to_string().as_str() {
                "UnsupportedCertVersion" => Self::Version1,
                "CaUsedAsEndEntity" => Self::Authority,
                _ => Self::Unverifiable,
            },
            _ => Self::Unverifiable,
        }
    }
}
