//! Trusting the system's certificates, and those that the user named.

use std::sync::Arc;

use kpm_format::text;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use rustls_platform_verifier::Verifier;

use crate::RegistryError;
use crate::error::UNTRUSTED;

pub(super) const CA_FILE: &str = "KPM_CA_FILE";

pub(super) fn configuration(ca_file: Option<&str>) -> Result<ClientConfig, RegistryError> {
    let named = ca_file.map(read).transpose()?.unwrap_or_default();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let build = || -> Result<_, Error> {
        let usual = Verifier::new_with_extra_roots(named.clone(), provider.clone())?;
        let builder = ClientConfig::builder_with_provider(provider);
        let builder = builder.with_safe_default_protocol_versions()?.dangerous();
        Ok(builder.with_custom_certificate_verifier(Arc::new(Trust { usual, named })))
    };
    let builder = build().map_err(|error| RegistryError::Setting {
        problem: format!("cannot set up HTTPS\n{error}"),
        hint: format!("install the system's CA certificates, or name a PEM file in ${CA_FILE}"),
    })?;
    let mut configuration = builder.with_no_client_auth();
    configuration.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
    Ok(configuration)
}

fn read(path: &str) -> Result<Vec<CertificateDer<'static>>, RegistryError> {
    let unusable = |why: String| RegistryError::Setting {
        problem: format!("cannot use ${CA_FILE}\n{why}"),
        hint: "name a file that holds your CA's certificate, in PEM or DER form".into(),
    };
    let bytes = fs_err::read(path).map_err(|error| unusable(error.to_string()))?;
    const DER_SEQUENCE: [u8; 2] = [0x30, 0x82];
    if bytes.starts_with(&DER_SEQUENCE) {
        return Ok(vec![bytes.into()]);
    }
    let text = text::decode(&bytes).unwrap_or_default();
    let certificates =
        CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
    let certificates = certificates.ok().filter(|certificates| !certificates.is_empty());
    certificates.ok_or_else(|| unusable(format!("`{path}` holds no certificate")))
}

#[derive(Debug)]
struct Trust {
    usual: Verifier,
    named: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let refuse = |why: &str| Err(Error::General(why.into()));
        match self.usual.verify_server_cert(own, chain, host, ocsp, now) {
            // `openssl req -x509` marks a certificate as a CA's. Its dates were checked before that.
            Err(Error::InvalidCertificate(CertificateError::Other(error)))
                if error.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity) =>
            {
                if !self.named.iter().any(|named| named == own) {
                    return refuse(UNTRUSTED);
                }
                verify_server_name(&ParsedCertificate::try_from(own)?, host)?;
                Ok(ServerCertVerified::assertion())
            }
            Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => refuse(UNTRUSTED),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
