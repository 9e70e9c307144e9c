//! Launch templates.

use aws_sdk_ec2::operation::create_launch_template::builders::CreateLaunchTemplateFluentBuilder;
use aws_sdk_ec2::types::{
    CapacityReservationPreference, CapacityReservationTarget, ConnectionTrackingSpecificationRequest,
    LaunchTemplateBlockDeviceMappingRequest, LaunchTemplateCapacityReservationSpecificationRequest,
    LaunchTemplateCpuOptionsRequest, LaunchTemplateEbsBlockDeviceRequest, LaunchTemplateEnclaveOptionsRequest,
    LaunchTemplateIamInstanceProfileSpecificationRequest, LaunchTemplateInstanceMarketOptionsRequest,
    LaunchTemplateInstanceMetadataOptionsRequest, LaunchTemplateInstanceMetadataTagsState,
    LaunchTemplateInstanceNetworkInterfaceSpecificationRequest, LaunchTemplatePlacementRequest,
    LaunchTemplateTagSpecificationRequest, LaunchTemplatesMonitoringRequest, MarketType, RequestLaunchTemplateData,
    ResourceType, Tenancy,
};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use tenon_api::node_class::{BlockDeviceMapping, MetadataOptions};
use tenon_engine::ports::cloud::{CloudResult, OwnedResource};
use tenon_machines::{InterfaceKind, LaunchTemplate, ReservationMarket, TemplateInterface};

use crate::clients::Aws;
use crate::error;
use crate::query::{self, all_pages, convert_all, timestamp};

pub(crate) async fn create(aws: &Aws, template: &LaunchTemplate) -> CloudResult<()> {
    error::or_exists(creation(aws, template).send().await.map_err(error::from_sdk))
}

pub(crate) async fn dry_run(aws: &Aws, template: &LaunchTemplate) -> CloudResult<()> {
    error::or_exists(creation(aws, template).dry_run(true).send().await.map_err(error::from_sdk))
}

fn creation(aws: &Aws, template: &LaunchTemplate) -> CreateLaunchTemplateFluentBuilder {
    let request = aws.ec2.create_launch_template().launch_template_name(&template.name);
    let request = request.tag_specifications(query::tagging(ResourceType::LaunchTemplate, &template.tags));
    request.launch_template_data(data(template))
}

pub(crate) async fn list(aws: &Aws) -> CloudResult<Vec<OwnedResource>> {
    let request =
        aws.ec2.describe_launch_templates().filters(query::in_cluster(&aws.settings.cluster)).max_results(200);
    let convert = |template: aws_sdk_ec2::types::LaunchTemplate| {
        let name = template.launch_template_name.filter(|name| name.starts_with(LaunchTemplate::NAME_PREFIX))?;
        Some(OwnedResource { name, created_at: timestamp(template.create_time)? })
    };
    let send = |token| request.clone().set_next_token(token).send();
    all_pages(send, |page| (page.next_token, convert_all(page.launch_templates, convert))).await
}

/// Converts through the serialized name, since an EC2NodeClass spells its enum values as EC2 does.
fn to_sdk_enum<T: for<'a> From<&'a str>>(choice: impl Serialize) -> Option<T> {
    serde_json::json!(choice).as_str().map(T::from)
}

fn data(template: &LaunchTemplate) -> RequestLaunchTemplateData {
    let user_data = Some(template.user_data.expose()).filter(|text| !text.is_empty());
    let disks: Vec<_> = template.block_devices.iter().map(disk).collect();
    let cpu_options = to_sdk_enum(template.nested_virtualization)
        .map(|nested| LaunchTemplateCpuOptionsRequest::builder().nested_virtualization(nested).build());
    RequestLaunchTemplateData::builder()
        .image_id(&template.image_id)
        .set_user_data(user_data.map(|text| STANDARD.encode(text)))
        .iam_instance_profile(profile(&template.instance_profile))
        .set_block_device_mappings((!disks.is_empty()).then_some(disks))
        .monitoring(LaunchTemplatesMonitoringRequest::builder().enabled(template.detailed_monitoring).build())
        .metadata_options(metadata(&template.metadata_options))
        .set_cpu_options(cpu_options)
        .set_enclave_options(
            template.enclaves.then(|| LaunchTemplateEnclaveOptionsRequest::builder().enabled(true).build()),
        )
        .placement(placement(template))
        .capacity_reservation_specification(reservation(template))
        .set_instance_market_options(market(template))
        .set_network_interfaces(Some(template.interfaces.iter().map(|each| interface(template, each)).collect()))
        .set_tag_specifications(Some(tagging(template)))
        .build()
}

fn profile(name: &str) -> LaunchTemplateIamInstanceProfileSpecificationRequest {
    let profile = LaunchTemplateIamInstanceProfileSpecificationRequest::builder();
    if name.starts_with("arn:") { profile.arn(name) } else { profile.name(name) }.build()
}

fn disk(mapping: &BlockDeviceMapping) -> LaunchTemplateBlockDeviceMappingRequest {
    let ebs = mapping.ebs.as_ref().map(|ebs| {
        LaunchTemplateEbsBlockDeviceRequest::builder()
            .set_volume_size(ebs.gibibytes())
            .set_volume_type(to_sdk_enum(ebs.volume_type))
            .set_iops(ebs.iops)
            .set_throughput(ebs.throughput)
            .set_encrypted(ebs.encrypted)
            .set_kms_key_id(ebs.kms_key_id.clone())
            .set_snapshot_id(ebs.snapshot_id.clone())
            .set_delete_on_termination(ebs.delete_on_termination)
            .set_volume_initialization_rate(ebs.volume_initialization_rate)
            .build()
    });
    LaunchTemplateBlockDeviceMappingRequest::builder().set_device_name(mapping.device_name.clone()).set_ebs(ebs).build()
}

fn metadata(options: &MetadataOptions) -> LaunchTemplateInstanceMetadataOptionsRequest {
    LaunchTemplateInstanceMetadataOptionsRequest::builder()
        .set_http_endpoint(to_sdk_enum(options.http_endpoint))
        .set_http_protocol_ipv6(to_sdk_enum(options.http_protocol_ipv6))
        .http_put_response_hop_limit(options.http_put_response_hop_limit)
        .set_http_tokens(to_sdk_enum(options.http_tokens))
        // An account's default may turn this on, and then EC2 refuses tag keys that contain a slash.
        .instance_metadata_tags(LaunchTemplateInstanceMetadataTagsState::Disabled)
        .build()
}

fn placement(template: &LaunchTemplate) -> LaunchTemplatePlacementRequest {
    LaunchTemplatePlacementRequest::builder()
        .tenancy(if template.dedicated { Tenancy::Dedicated } else { Tenancy::Default })
        .set_group_id(template.placement_group_id.clone())
        .set_partition_number(template.partition)
        .build()
}

fn reservation(template: &LaunchTemplate) -> LaunchTemplateCapacityReservationSpecificationRequest {
    let request = LaunchTemplateCapacityReservationSpecificationRequest::builder();
    match &template.reservation {
        Some((id, _)) => request
            .capacity_reservation_preference(CapacityReservationPreference::CapacityReservationsOnly)
            .capacity_reservation_target(CapacityReservationTarget::builder().capacity_reservation_id(id).build()),
        // Otherwise the instance would take a place in any open reservation of the account.
        None => request.capacity_reservation_preference(CapacityReservationPreference::None),
    }
    .build()
}

fn market(template: &LaunchTemplate) -> Option<LaunchTemplateInstanceMarketOptionsRequest> {
    let market = match template.reservation.as_ref()?.1 {
        ReservationMarket::OnDemand => return None,
        ReservationMarket::CapacityBlock => MarketType::CapacityBlock,
        ReservationMarket::Interruptible => MarketType::InterruptibleCapacityReservation,
    };
    Some(LaunchTemplateInstanceMarketOptionsRequest::builder().market_type(market).build())
}

fn interface(
    template: &LaunchTemplate,
    interface: &TemplateInterface,
) -> LaunchTemplateInstanceNetworkInterfaceSpecificationRequest {
    // An EFA without an address carries no traffic to track.
    let tracking = if interface.kind == InterfaceKind::EfaOnly { None } else { template.connection_tracking.as_ref() };
    let tracking = tracking.map(|timeouts| {
        ConnectionTrackingSpecificationRequest::builder()
            .set_tcp_established_timeout(timeouts.tcp_established_timeout)
            .set_udp_stream_timeout(timeouts.udp_stream_timeout)
            .set_udp_timeout(timeouts.udp_timeout)
            .build()
    });
    let request = LaunchTemplateInstanceNetworkInterfaceSpecificationRequest::builder()
        .network_card_index(interface.card)
        .device_index(interface.device)
        .set_interface_type(to_sdk_enum(interface.kind))
        .set_groups(Some(template.security_group_ids.clone()))
        .set_connection_tracking_specification(tracking)
        .delete_on_termination(true);
    if (interface.card, interface.device) != (0, 0) {
        return request.build();
    }
    let primary = request.set_associate_public_ip_address(template.public_ip);
    match template.ipv6 {
        true => primary.ipv6_address_count(1).primary_ipv6(true).set_ipv6_prefix_count(template.prefix_count),
        false => primary.set_ipv4_prefix_count(template.prefix_count),
    }
    .build()
}

/// Tags the resources that a fleet request cannot tag.
fn tagging(template: &LaunchTemplate) -> Vec<LaunchTemplateTagSpecificationRequest> {
    let mut resources = vec![ResourceType::NetworkInterface];
    if template.spot {
        resources.push(ResourceType::SpotInstancesRequest);
    }
    let tagged = LaunchTemplateTagSpecificationRequest::builder().set_tags(Some(query::tags(&template.tags)));
    resources.into_iter().map(|resource| tagged.clone().resource_type(resource).build()).collect()
}
