//! Reads the Secrets, and makes those of the usual names if they are missing.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret as SecretObject;
use kube::api::{ObjectMeta, PostParams};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use super::{Bootstrap, patch};
use crate::k8s::call;
use crate::options::USUAL_NAME;
use crate::server::{Certificate, Secret};

const USUAL_TLS_NAME: &str = "toposched-tls";
/// Volcano sees its new configuration only when its kubelet has refreshed the mounted file.
const OLD_SECRET_LASTS: Duration = Duration::from_secs(180);

type Data = BTreeMap<String, ByteString>;

impl Bootstrap {
    pub(super) async fn read_secrets(&self) -> anyhow::Result<()> {
        let name = &self.names.secret;
        let secrets = [("webhook", &self.webhook_secret), ("volcano", &self.volcano_secret)];
        let mut data = self.read(name).await?;
        let missing =
            Vec::from_iter(secrets.iter().map(|it| it.0).filter(|it| !data.contains_key(*it)));
        if !missing.is_empty() && name == USUAL_NAME {
            let draw = |key: &str| Ok((key.into(), ByteString(Secret::random()?.reveal().into())));
            let drawn = missing.into_iter().map(draw).collect::<anyhow::Result<_>>()?;
            data = self.write(name, drawn, true).await?;
        }
        secrets.into_iter().try_for_each(|(key, secret)| {
            let text = String::from_utf8_lossy(field(&data, name, key)?);
            secret
                .set(&text, OLD_SECRET_LASTS)
                .with_context(|| format!("cannot use {key} in the Secret {name}"))
        })
    }

    /// Serves the certificate, and returns what its callers must trust.
    pub(super) async fn read_certificate(&mut self) -> anyhow::Result<Option<ByteString>> {
        let Some(name) = &self.names.tls_secret else { return Ok(None) };
        let mut data = self.read(name).await?;
        if data.is_empty() && name == USUAL_TLS_NAME {
            let issued = issue(&format!("{USUAL_NAME}.{}.svc", self.names.namespace))?;
            data = self.write(name, issued, true).await?;
        }
        let pem =
            [field(&data, name, "tls.crt")?.to_vec(), field(&data, name, "tls.key")?.to_vec()];
        let unusable = || format!("the Secret {name} does not hold a PEM certificate and its key");
        match &mut self.certificate {
            Some(certificate) => certificate.replace(pem).await.with_context(unusable)?,
            None => self.certificate = Some(Certificate::new(pem).await.with_context(unusable)?),
        }
        Ok(data.remove("ca.crt").filter(|it| !it.0.is_empty()).or(data.remove("tls.crt")))
    }

    /// Empty if there is no such Secret.
    pub(super) async fn read(&self, name: &str) -> anyhow::Result<Data> {
        let found = call(self.own::<SecretObject>().get_opt(name)).await;
        Ok(found
            .with_context(|| format!("cannot read the Secret {name}"))?
            .and_then(|it| it.data)
            .unwrap_or_default())
    }

    /// Returns all of the data. With `keeps_stored`, what another replica has just written wins.
    pub(super) async fn write(
        &self,
        name: &str,
        new: Data,
        keeps_stored: bool,
    ) -> anyhow::Result<Data> {
        let api = self.own::<SecretObject>();
        let Some(stored) = call(api.get_opt(name)).await? else {
            let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
            let secret = SecretObject { metadata, data: Some(new.clone()), ..Default::default() };
            call(api.create(&PostParams::default(), &secret)).await?;
            tracing::info!(name, "created a Secret");
            return Ok(new);
        };
        let mut data = stored.data.clone().unwrap_or_default();
        for (key, value) in new {
            if !(keeps_stored && data.contains_key(&key)) {
                data.insert(key, value);
            }
        }
        patch(&api, &stored, json!({"data": data})).await?;
        Ok(data)
    }
}

fn field<'a>(data: &'a Data, name: &str, key: &str) -> anyhow::Result<&'a [u8]> {
    ensure!(!data.is_empty(), "the Secret {name} does not exist, or is empty");
    Ok(&data.get(key).with_context(|| format!("the Secret {name} has no key {key}"))?.0)
}

/// The authority's key is thrown away. Neither certificate expires, so nothing needs renewing.
fn issue(host: &str) -> anyhow::Result<Data> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, USUAL_NAME);
    let (authority, key) =
        (CertifiedIssuer::self_signed(params, KeyPair::generate()?)?, KeyPair::generate()?);
    let certificate = CertificateParams::new([host.into()])?.signed_by(&key, &authority)?;
    let pems = [
        ("ca.crt", authority.pem()),
        ("tls.crt", certificate.pem()),
        ("tls.key", key.serialize_pem()),
    ];
    Ok(pems.into_iter().map(|(key, pem)| (key.into(), ByteString(pem.into()))).collect())
}
