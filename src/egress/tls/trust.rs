//! The user's trust store, and checking a server's certificate against it.

use super::HTTP_1_1;
use crate::egress::host_folders::HostFolders;
use crate::policy::paths::absolute;
use crate::policy::tool_settings::{no_placeholders, scrub};
use crate::protocol::control::Env;
use crate::protocol::limits::SETTINGS_FILE_BYTES;
use crate::sandbox::discover::toolchains::{CERTIFICATE_VARIABLES, Places, TOOLCHAINS, named_bundles};
use crate::services::tls::SYSTEM_BUNDLES;
use crate::sys::dir::read_head;
use anyhow::Result;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

const BUNDLE_BYTES: u64 = 8 << 20;
/// How many files of a folder of certificates are read.
const FILES_IN_FOLDER: usize = 1_000;
/// Git's settings files and the system's, relative to the home folder, each with its key for a bundle. The table of
/// toolchains has the others.
const TOOL_SETTINGS: [(&str, &str); 6] = [
    ("/usr/etc/npmrc", "cafile"),
    ("/usr/local/etc/npmrc", "cafile"),
    ("/etc/pip.conf", "cert"),
    (".gitconfig", "sslcainfo"),
    (".config/git/config", "sslcainfo"),
    ("/etc/gitconfig", "sslcainfo"),
];

/// The files and folders that the caller's variables name.
pub fn ca_paths(env: &Env) -> BTreeSet<PathBuf> {
    let named = CERTIFICATE_VARIABLES.iter().filter_map(|name| env.get(name)).flat_map(std::env::split_paths);
    named.filter(|path| path.is_absolute()).collect()
}

/// The system's bundles, and those that the user's tools are set to, since Realm's variables override those settings.
pub fn installed_bundles(folders: &HostFolders, env: &Env) -> Vec<PathBuf> {
    let named_in = |(file, key): (&str, &str)| {
        let file = Some(folders.home.join(file)).filter(|file| folders.is_out_of_reach(file))?;
        let text = String::from_utf8(read_head(&file, SETTINGS_FILE_BYTES)?).ok()?;
        let mut settings = text.lines().filter_map(|line| line.split_once('='));
        let (_, value) = settings.rfind(|(name, _)| name.trim().eq_ignore_ascii_case(key))?;
        Some(absolute(value.trim().trim_matches(['"', '\'']), &folders.home, &folders.home))
    };
    let of_tools = TOOL_SETTINGS.into_iter().filter_map(named_in).chain(in_users_settings(folders, env));
    of_tools.filter(|bundle| bundle.is_file()).chain(SYSTEM_BUNDLES.map(PathBuf::from)).collect()
}

fn in_users_settings(folders: &HostFolders, env: &Env) -> Vec<PathBuf> {
    let places = Places { env, home: &folders.home };
    let mut bundles = Vec::new();
    for tool in TOOLCHAINS.iter().filter(|tool| !tool.certificate_keys.is_empty()) {
        bundles.extend(tool.certificates.iter().filter_map(|place| places.on_host(place)));
        for (place, format) in &tool.settings {
            let file = places.on_host(place).filter(|file| folders.is_out_of_reach(file));
            let content = file.and_then(|file| folders.read_file(&file).ok());
            let Some(Ok(scrubbed)) = content.map(|content| scrub(*format, &content, &no_placeholders)) else {
                continue;
            };
            bundles.extend(named_bundles(&scrubbed.findings).map(|path| absolute(path, &folders.home, &folders.home)));
        }
    }
    bundles
}

pub fn read<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Vec<CertificateDer<'static>> {
    let files_at = |path: &PathBuf| match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().take(FILES_IN_FOLDER).map(|entry| entry.path()).collect(),
        Err(_) => vec![path.clone()],
    };
    let files: BTreeSet<PathBuf> = paths.flat_map(files_at).filter_map(|file| file.canonicalize().ok()).collect();
    let in_file = |text: Vec<u8>| Vec::from_iter(CertificateDer::pem_slice_iter(&text).map_while(Result::ok));
    let mut all: Vec<_> = files.iter().filter_map(|file| read_head(file, BUNDLE_BYTES)).flat_map(in_file).collect();
    all.sort_by(|one, other| one.as_ref().cmp(other.as_ref()));
    all.dedup();
    all
}

/// What connects to the real server.
pub fn client(provider: Arc<CryptoProvider>, trusted: Vec<CertificateDer<'static>>) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let verifier = Verifier { roots, trusted, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut config = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth();
    config.alpn_protocols = vec![HTTP_1_1.into()];
    Ok(config.into())
}

/// Rustls's own checks. Like OpenSSL, it also takes a self-signed certificate that is itself in the store.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    trusted: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all) {
            // Its dates have been checked by the time of this error.
            Err(Error::InvalidCertificate(CertificateError::Other(other)))
                if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) =>
            {
                self.trusted.iter().find(|trusted| *trusted == certificate).ok_or(CertificateError::UnknownIssuer)?;
            }
            checked => checked?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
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
