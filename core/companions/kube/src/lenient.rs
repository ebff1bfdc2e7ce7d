//! An object as the API server sends it, without the metadata that is not used.
//!
//! A tenant may write `managedFields` that kube's own types cannot decode, and one such object would fail the whole list.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Lenient<const ONLY_METADATA: bool> {
    #[serde(deserialize_with = "used_metadata")]
    pub(crate) metadata: ObjectMeta,
    #[serde(flatten)]
    pub(crate) body: Map<String, Value>,
}

impl<const ONLY_METADATA: bool> Resource for Lenient<ONLY_METADATA> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn metadata_api() -> bool {
        ONLY_METADATA
    }

    fn kind(of: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(of)
    }

    fn group(of: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(of)
    }

    fn version(of: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(of)
    }

    fn plural(of: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(of)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// Annotations stay behind too, but for two of a CRD's. One of kubectl's holds a copy of the whole object, be it a Secret.
fn used_metadata<'de, D: Deserializer<'de>>(from: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Used {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        creation_timestamp: Option<Time>,
        generation: Option<i64>,
        labels: Option<BTreeMap<String, String>>,
        annotations: Option<Release>,
        finalizers: Option<Vec<String>>,
        deletion_timestamp: Option<Time>,
    }
    #[derive(Deserialize, Serialize)]
    struct Release {
        #[serde(
            rename = "gateway.networking.k8s.io/bundle-version",
            skip_serializing_if = "Option::is_none"
        )]
        version: Option<String>,
        #[serde(rename = "gateway.networking.k8s.io/channel", skip_serializing_if = "Option::is_none")]
        channel: Option<String>,
    }
    let Used {
        name,
        namespace,
        uid,
        resource_version,
        creation_timestamp,
        generation,
        labels,
        annotations,
        finalizers,
        deletion_timestamp,
    } = Used::deserialize(from)?;
    let annotations = annotations.and_then(|release| serde_json::from_value(serde_json::json!(release)).ok());
    let rest = ObjectMeta { annotations, finalizers, deletion_timestamp, ..ObjectMeta::default() };
    Ok(ObjectMeta { name, namespace, uid, resource_version, creation_timestamp, generation, labels, ..rest })
}
