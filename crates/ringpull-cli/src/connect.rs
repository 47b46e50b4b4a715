//! The options with which every subcommand reaches a cluster.

mod credentials;

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use ringpull::{Builder, Consumer, ProducerBuilder, Tls, admin::Access};

pub(crate) use self::credentials::VARIABLES as SECRET_VARIABLES;
use crate::exit::Usage;

/// The largest body that brokers take by default.
pub(crate) const BODY_BYTES_MAX: usize = 4 << 20;
/// Room for the largest bundles of root certificates.
const FILE_BYTES_MAX: u64 = 4 << 20;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct ConnectArgs {
    /// Name servers or a proxy, as HOST:PORT separated by ';'
    #[arg(short, long, env = "NAMESRV_ADDR", value_name = "ADDR")]
    #[arg(required_unless_present = "name_server_url")]
    name_server: Option<String>,

    /// Get the name servers from this http:// URL, in place of --name-server or NAMESRV_ADDR
    #[arg(long, value_name = "URL")]
    name_server_url: Option<String>,

    /// The namespace of topics and groups
    #[arg(long, env = "RINGPULL_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,

    /// The cloud instance to name in every request, as Java's namespaceV2
    #[arg(long, env = "RINGPULL_NAMESPACE_V2", value_name = "NAME")]
    namespace_v2: Option<String>,

    /// Read accessKey, secretKey and an optional securityToken from this file
    ///
    /// YAML such as mqadmin's tools.yml, Java properties or an environment file; whatever else it
    /// sets is ignored. Without a file they come from ROCKETMQ_ACCESS_KEY, ROCKETMQ_SECRET_KEY and
    /// ROCKETMQ_SECURITY_TOKEN. No flag takes a secret, because other users can read a command line.
    #[arg(long, env = "RINGPULL_CREDENTIALS", value_name = "FILE")]
    credentials: Option<PathBuf>,

    /// Use TLS, and trust the system's root certificates; any other --tls-* option implies it
    #[arg(long)]
    tls: bool,

    /// Trust only the certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,

    /// Present this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The PEM private key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Expect this name in certificates, not the host connected to
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,

    /// Accept any certificate. Dangerous, but a broker in TLS test mode needs it
    #[arg(long, conflicts_with = "tls_ca")]
    tls_insecure: bool,
}

impl ConnectArgs {
    pub(crate) fn access(&self) -> anyhow::Result<Access> {
        let access = match &self.name_server_url {
            Some(url) => Access::discover(url)?,
            None => Access::new(self.name_server.as_deref().unwrap_or_default())?,
        };
        let mut access = access.with_namespace_v2(self.namespace_v2.as_deref().unwrap_or_default());
        if let Some(namespace) = self.namespace.as_deref().filter(|name| !name.is_empty()) {
            access = access.with_namespace(namespace)?;
        }
        let credentials = match &self.credentials {
            Some(path) => Some(
                credentials::parse(&read(path)?)
                    .map_err(|cause| Usage(format!("{}: {cause}", path.display())))?,
            ),
            None => credentials::from_environment().map_err(Usage)?,
        };
        if let Some(credentials) = credentials {
            access = access.with_credentials(credentials);
        }
        if let Some(tls) = self.tls_settings()? {
            access = access.with_tls(tls);
        }
        Ok(access)
    }

    fn tls_settings(&self) -> Result<Option<Tls>, Usage> {
        let refused = |error: ringpull::TlsError| Usage(error.to_string());
        let mut tls = if let Some(ca) = &self.tls_ca {
            Tls::with_ca_pem(&read(ca)?)
                .map_err(|error| Usage(format!("{}: {error}", ca.display())))?
        } else if self.tls_insecure {
            Tls::dangerous_without_verification().map_err(refused)?
        } else if self.tls || self.tls_cert.is_some() || self.tls_server_name.is_some() {
            Tls::new().map_err(refused)?
        } else {
            return Ok(None);
        };
        if let (Some(chain), Some(key)) = (&self.tls_cert, &self.tls_key) {
            tls = tls
                .client_certificate_pem(&read(chain)?, &read(key)?)
                .map_err(|error| {
                    Usage(format!(
                        "{} and {}: {error}",
                        chain.display(),
                        key.display()
                    ))
                })?;
        }
        if let Some(name) = &self.tls_server_name {
            tls = tls.server_name(name).map_err(refused)?;
        }
        Ok(Some(tls))
    }
}

/// Begins the settings of a member of `group`.
pub(crate) fn consumer(access: &Access, group: &str) -> Builder {
    let mut builder = Consumer::builder(group)
        .namespace(access.namespace())
        .namespace_v2(access.namespace_v2());
    builder = match access.name_server_url() {
        Some(url) => builder.name_server_url(url),
        None => builder.name_server(access.name_servers().join(";")),
    };
    if let Some(credentials) = access.credentials() {
        builder = builder.credentials(credentials.clone());
    }
    if let Some(tls) = access.tls() {
        builder = builder.tls(tls.clone());
    }
    builder
}

/// Begins the settings of a producer. Like Java's, it gives a missing topic four queues on each broker.
/// Somebody is waiting for the command, so it gives up sooner than a service would.
pub(crate) fn producer(access: &Access) -> ProducerBuilder {
    let builder = consumer(access, "").producer().create_topics(4);
    builder.send_timeout(Duration::from_secs(10))
}

/// Reads a small file. It may be a pipe, as from the shell's `<(...)`.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Usage> {
    let refuse = |cause: String| Usage(format!("cannot read {}: {cause}", path.display()));
    let mut content = Vec::new();
    let len = File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut content))
        .map_err(|error| refuse(error.to_string()))?;
    if len as u64 > FILE_BYTES_MAX {
        return Err(refuse(format!("it is over {FILE_BYTES_MAX} bytes")));
    }
    Ok(content)
}
