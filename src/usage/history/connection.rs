//! Reading the database's URL, with `sslmode` and `sslrootcert` as libpq reads them.
//!
//! The URL holds a password, so no message and no `Debug` form here repeats any of it.

use std::{path::PathBuf, sync::Arc, time::Duration};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres::{Config, config::SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::cluster::crypto_provider;

/// Those that the client takes as they are.
const PARAMETERS: [&str; 13] = [
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "host",
    "hostaddr",
    "load_balance_hosts",
    "options",
    "password",
    "port",
    "sslnegotiation",
    "target_session_attrs",
    "user",
];

#[derive(Clone)]
pub struct Address {
    config: Config,
    /// `None` checks no certificate.
    roots: Option<Roots>,
    checks_name: bool,
}

#[derive(Clone)]
enum Roots {
    System,
    File(PathBuf),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AddressError {
    #[error(
        "it is not of the form postgres://USER:PASSWORD@HOST:PORT/DATABASE; percent-encode any of @ / ? % in the password"
    )]
    Form,
    #[error("its sslmode is none of disable, prefer, require, verify-ca and verify-full")]
    SslMode,
    #[error("it has a parameter other than sslmode, sslrootcert, {}", PARAMETERS.join(", "))]
    Parameter,
}

impl std::str::FromStr for Address {
    type Err = AddressError;

    fn from_str(url: &str) -> Result<Self, AddressError> {
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        if !["postgres://", "postgresql://"].iter().any(|scheme| base.starts_with(scheme))
            || base.matches('@').count() > 1
        {
            return Err(AddressError::Form);
        }
        let (mut mode, mut roots, mut others) = ("prefer".into(), None, Vec::new());
        for pair in query.split('&') {
            match form_urlencoded::parse(pair.as_bytes()).next() {
                Some((key, value)) if key == "sslmode" => mode = value,
                Some((key, value)) if key == "sslrootcert" && value == "system" => {
                    roots = Some(Roots::System)
                }
                Some((key, value)) if key == "sslrootcert" => {
                    roots = Some(Roots::File(value.as_ref().into()))
                }
                Some((key, _)) if PARAMETERS.contains(&key.as_ref()) => others.push(pair),
                Some(_) if pair.contains('@') => return Err(AddressError::Form),
                Some(_) => return Err(AddressError::Parameter),
                None => {}
            }
        }
        let mut config: Config =
            format!("{base}?{}", others.join("&")).parse().map_err(|_| AddressError::Form)?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(AddressError::Form);
        }
        // Anyone can get a certificate from a public authority, so only the name would tell the server apart.
        let checks_name = mode == "verify-full" || matches!(roots, Some(Roots::System)) || roots.is_none();
        config.ssl_mode(match mode.as_ref() {
            "disable" => SslMode::Disable,
            "allow" | "prefer" if !matches!(roots, Some(Roots::System)) => SslMode::Prefer,
            "allow" | "prefer" | "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => return Err(AddressError::SslMode),
        });
        if config.get_application_name().is_none() {
            config.application_name("larch");
        }
        config.keepalives_idle(Duration::from_secs(60));
        Ok(Self { config, roots: roots.or(mode.starts_with("verify").then_some(Roots::System)), checks_name })
    }
}

impl Address {
    pub(super) fn config(&self) -> &Config {
        &self.config
    }

    /// Reads the authorities afresh, so that a renewed file counts.
    pub(super) fn tls(&self) -> Result<MakeRustlsConnect, String> {
        let authorities = match &self.roots {
            None => None,
            Some(Roots::System) => Some(rustls_native_certs::load_native_certs().certs),
            Some(Roots::File(path)) => {
                let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
                Some(read.map_err(|error| format!("cannot read the file that sslrootcert names: {error}"))?)
            }
        };
        let roots = authorities.map(|authorities| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(authorities);
            roots
        });
        let provider = crypto_provider();
        let verifier = Verifier {
            roots,
            checks_name: self.checks_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder =
            ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?.dangerous();
        Ok(MakeRustlsConnect::new(
            builder.with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth(),
        ))
    }
}

/// Checks as much of the server's certificate as the `sslmode` asks for.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &certificate,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            if self.checks_name {
                verify_server_name(&certificate, name).map_err(|_| CertificateError::NotValidForName)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sslmode_encrypts_and_checks_as_libpq_does() {
        for (query, mode, checks_issuer, checks_name) in [
            ("", SslMode::Prefer, false, false),
            ("?sslmode=disable\n", SslMode::Disable, false, false),
            ("?sslmode=require&connect_timeout=3", SslMode::Require, false, false),
            ("?sslmode=require&sslrootcert=%2Fca.crt", SslMode::Require, true, false),
            ("?sslmode=verify-ca&sslrootcert=/ca.crt", SslMode::Require, true, false),
            ("?sslrootcert=/ca.crt&sslmode=verify-full", SslMode::Require, true, true),
            ("?sslmode=verify-full", SslMode::Require, true, true),
            ("?sslrootcert=system", SslMode::Require, true, true),
        ] {
            let address: Address = format!("postgresql://larch:p%40ss@db:5433/jobs{query}").parse().unwrap();
            let checks = (address.roots.is_some(), address.roots.is_some() && address.checks_name);
            assert_eq!(
                (address.config.get_ssl_mode(), checks),
                (mode, (checks_issuer, checks_name)),
                "{query}"
            );
            assert_eq!(address.config.get_password(), Some(&b"p@ss"[..]));
        }
    }

    #[test]
    fn a_bad_url_is_refused_by_its_cause() {
        for (url, error) in [
            ("mysql://u:secret@db/jobs", AddressError::Form),
            ("postgres://u:sec?ret@db/jobs", AddressError::Form),
            ("postgres://u:sec@ret@db/jobs", AddressError::Form),
            ("postgres://u:secret@db:port/jobs", AddressError::Form),
            ("postgres:///jobs", AddressError::Form),
            ("postgres://u:secret@db/jobs?sslmode=on", AddressError::SslMode),
            ("postgres://u:secret@db/jobs?pool=5", AddressError::Parameter),
        ] {
            assert_eq!(url.parse::<Address>().err(), Some(error), "{url}");
        }
    }
}
