//! Certificates as tutorials make them.

use std::fs;
use std::path::Path;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};

use super::check::failure;
use crate::support::certificates::{Certificates, front, new_acceptor};
use crate::support::checks::assert_mentions;
use crate::support::database::Database;
use crate::support::postgres::Postgres;
use crate::support::*;

#[tokio::test]
async fn a_certificate_that_the_operator_trusts_works_or_its_fault_is_named() {
    let names = || CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let mut authority = names();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let mut expired = names();
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    for (params, fault) in [
        (names(), None),
        (authority, Some("CA:FALSE")),
        (CertificateParams::default(), Some("subjectAltName")),
        (expired, Some("expired")),
    ] {
        let mut world = World::new(Store::Sqlite).await;
        let key = KeyPair::generate().unwrap();
        let certificate = params.self_signed(&key).unwrap();
        let acceptor = new_acceptor(&certificate, &key);
        world.write("trusted.pem", certificate.pem());
        let broker_port = front(&acceptor, world.broker.port).await;
        world.set(&[
            ("CALLBACK_CA_FILE", "trusted.pem"),
            ("STA_CA_FILE", "trusted.pem"),
        ]);
        let _hub = world.start().await;
        let plain = Subscriber::new().await;
        let subscriber = plain.at(format!(
            "https://127.0.0.1:{}/",
            front(&acceptor, plain.port).await
        ));
        let outcome = world.settle("subscribe", &subscriber, TOPIC, &[]).await;
        world.set(&[("STA_MQTT_URL", &format!("mqtts://127.0.0.1:{broker_port}"))]);
        match fault {
            Some(fault) => {
                assert_mentions(&outcome["reason"], fault);
                assert_mentions(&failure(&world, "broker", &[]).await["detail"], fault);
            }
            None => {
                assert_eq!(outcome["status"], "verified");
                world.run_ok(&["check"]).await;
            }
        }
    }
}

/// Returns the database's URL without options.
async fn serve_with_tls(server: &Postgres, certificate: &Path, key: &Path) -> String {
    for (source, name) in [(certificate, "server.crt"), (key, "server.key")] {
        let readable = server.folder.path().join(name);
        fs::write(&readable, fs::read(source).unwrap()).unwrap();
        // Postgres takes only a key that is its own, and closed to others.
        let installed = server
            .command("install")
            .args(["-m", "600", name, "data"])
            .status();
        assert!(installed.unwrap().success());
    }
    server.set("ssl", "on").await;
    server.stop();
    server.start();
    Database::create(server.port)
        .await
        .url()
        .replace("?sslmode=disable", "")
}

#[tokio::test]
async fn verify_full_trusts_the_roots_of_the_system() {
    let mut world = World::new(Store::Sqlite).await;
    let certificates = Certificates::new(world.folder.path());
    let server = Postgres::new();
    let url = serve_with_tls(
        &server,
        certificates.cert_file.as_ref(),
        certificates.key_file.as_ref(),
    )
    .await;
    world.set(&[("DATABASE_URL", &format!("{url}?sslmode=verify-full"))]);
    assert_mentions(
        &failure(&world, "store", &[]).await["detail"],
        "unknown issuer",
    );
    world.set(&[("SSL_CERT_FILE", &certificates.ca_file)]);
    world.run_ok(&["check"]).await;
}

#[tokio::test]
async fn a_postgres_with_a_version_1_certificate_is_reached_unless_tls_is_required() {
    let mut world = World::new(Store::Sqlite).await;
    let folder = world.folder.path();
    let tutorial = "openssl req -new -nodes -newkey rsa:2048 -keyout key.pem -subj /CN=localhost -out request.pem &&
                    openssl x509 -req -in request.pem -signkey key.pem -out cert.pem";
    let made = Command::new("sh")
        .args(["-c", tutorial])
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(made.status.success(), "{made:?}");
    let server = Postgres::new();
    let url = serve_with_tls(&server, &folder.join("cert.pem"), &folder.join("key.pem")).await;
    world.set(&[("DATABASE_URL", &url)]);
    let _hub = world.start().await;
    let subscriber = world.subscribe(TOPIC, &[]).await;
    world.broker.publish(TOPIC, numbered(0..1)).await;
    subscriber.receives_numbers(0..1).await;
    world.set(&[("DATABASE_URL", &format!("{url}?sslmode=verify-full"))]);
    assert_mentions(
        &failure(&world, "store", &[]).await["detail"],
        "its certificate",
    );
}
