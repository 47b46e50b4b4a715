//! The settings by which consumers and producers alike reach a cluster.

/// Gives a builder those methods. It needs a method `connection`, which lends its `ClusterOptions`
/// and its `Dialer`.
macro_rules! connection_methods {
    () => {
        /// Adds name servers, or a proxy: `host:port` or `http://host:port`, several separated by `;`.
        /// Without any, `NAMESRV_ADDR` is read.
        pub fn name_server(mut self, addresses: impl ToString) -> Self {
            let (cluster, _) = self.connection();
            cluster.name_servers.push(addresses.to_string());
            self
        }

        /// Finds the name servers at an `http://` URL, whose reply lists them on its first line. It is
        /// asked at the start and every 30 s, or every 2 s while none of them answers.
        pub fn name_server_url(mut self, url: impl AsRef<str>) -> Self {
            let (cluster, dialer) = self.connection();
            cluster.set_url(url.as_ref(), dialer);
            self
        }

        /// Prefixes topics and groups on the wire. The program uses and sees the bare names.
        pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
            self.connection().0.namespace = namespace.into();
            self
        }

        /// Names a cloud instance in every request, as Java's `namespaceV2` does. Topics and groups keep
        /// their bare names.
        pub fn namespace_v2(mut self, namespace: impl Into<String>) -> Self {
            self.connection().1.namespace_v2 = namespace.into();
            self
        }

        /// Signs every request, for ACL 1.0 and 2.0. After the start, `set_credentials` replaces them.
        pub fn credentials(
            mut self,
            credentials: crate::transport::credentials::Credentials,
        ) -> Self {
            self.connection().1.credentials = Some(credentials);
            self
        }

        /// Encrypts every connection.
        #[cfg(feature = "tls")]
        pub fn tls(mut self, tls: crate::transport::tls::Tls) -> Self {
            self.connection().1.tls = Some(tls);
            self
        }

        /// Replaces the system's name look-up, for our own tests. Not part of the stable API.
        #[cfg(feature = "testing")]
        pub fn resolver(
            mut self,
            resolve: impl Fn(&str, u16) -> std::io::Result<Vec<std::net::SocketAddr>>
            + Send
            + Sync
            + 'static,
        ) -> Self {
            self.connection().1.resolver = std::sync::Arc::new(resolve);
            self
        }
    };
}

pub(super) use connection_methods;
