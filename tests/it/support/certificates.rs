//! A private certificate authority, and a TLS front for any plain port.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

pub struct Certificates {
    /// The path of the authority's certificate.
    pub ca_file: String,
    /// The path of a certificate for localhost, good for a server or a client.
    pub cert_file: String,
    /// The path of that certificate's key.
    pub key_file: String,
    /// Serves that certificate.
    pub acceptor: TlsAcceptor,
}

impl Certificates {
    pub fn new(folder: &Path) -> Self {
        let authority = new_authority();
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap();
        let certificate = params.signed_by(&key, &authority).unwrap();

        let write = |name: &str, pem: String| {
            let path = folder.join(name);
            fs::write(&path, pem).unwrap();
            path.to_str().unwrap().to_owned()
        };
        Self {
            ca_file: write("ca.pem", authority.pem()),
            cert_file: write("cert.pem", certificate.pem()),
            key_file: write("key.pem", key.serialize_pem()),
            acceptor: new_acceptor(&certificate, &key),
        }
    }

    pub async fn front(&self, plain_port: u16) -> u16 {
        front(&self.acceptor, plain_port).await
    }
}

/// Returns a port that speaks TLS and passes everything on to `plain_port`.
pub async fn front(acceptor: &TlsAcceptor, plain_port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let acceptor = acceptor.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(acceptor.clone(), client, plain_port));
        }
    });
    port
}

fn new_authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let name = &mut params.distinguished_name;
    name.push(DnType::CommonName, "test authority");
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

pub fn new_acceptor(certificate: &Certificate, key: &KeyPair) -> TlsAcceptor {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], key)
        .unwrap();
    TlsAcceptor::from(Arc::new(config))
}

async fn relay(acceptor: TlsAcceptor, client: TcpStream, plain_port: u16) -> io::Result<()> {
    let mut client = acceptor.accept(client).await?;
    let mut server = TcpStream::connect(("127.0.0.1", plain_port)).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}
