use serde_json::json;
use tenon_api::CapacityType;
use tenon_engine::ports::cloud::{Cloud, CloudErrorKind, FleetInstance};
use tenon_machines::{FleetRequest, LaunchTemplate};

use crate::fake::{Fake, ec2, ec2_error, set, xml};

fn request() -> FleetRequest {
    let config = |template, instance_type, priority| {
        let entry = json!({"instanceType": instance_type, "zone": "a", "subnetId": "subnet-1", "priority": priority});
        json!({"template": template, "imageId": "ami-1", "overrides": [entry]})
    };
    let configs = [config("tenon.sh/1", "c5.large", 0), config("tenon.sh/2", "m5.large", 1)];
    let request = json!({
        "capacityType": "spot", "strategy": "price-capacity-optimized", "tags": {"tenon.sh/claim": "c"}, "configs": configs,
    });
    serde_json::from_value(request).unwrap()
}

fn overrides(instance_type: &str) -> String {
    let fields = xml(&format!("instanceType={instance_type} subnetId=subnet-1"));
    format!("<launchTemplateAndOverrides><overrides>{fields}</overrides></launchTemplateAndOverrides>")
}

#[tokio::test]
async fn a_fleet_can_launch_and_fail_in_one_answer() {
    let fake = Fake::new(|call| {
        let launched = overrides("m5.large") + &set("instanceIds", &["i-1".into()]);
        let errors = [overrides("c5.large") + &xml("errorCode=InsufficientInstanceCapacity"), xml("errorCode=Other")];
        ec2(call, &(set("fleetInstanceSet", &[launched]) + &set("errorSet", &errors)))
    });
    let outcome = fake.aws().create_fleet("token", &request()).await.unwrap();
    let [id, instance_type, zone, subnet_id] = ["i-1", "m5.large", "a", "subnet-1"].map(String::from);
    let template = Some("tenon.sh/2".into());
    assert_eq!(outcome.instance, Some(FleetInstance { id, instance_type, zone, subnet_id, template }));
    let errors: Vec<_> = outcome.errors.iter().map(|e| format!("{} {} {}", e.code, e.instance_type, e.zone)).collect();
    assert_eq!(errors, ["InsufficientInstanceCapacity c5.large a", "Other  "]);

    let call = &fake.calls("CreateFleet")[0];
    call.assert_has("", "ClientToken=token Type=instant SpotOptions.AllocationStrategy=price-capacity-optimized");
    call.assert_has("TargetCapacitySpecification.", "TotalTargetCapacity=1 DefaultTargetCapacityType=spot");
    call.assert_has("TagSpecification.", "1.ResourceType=instance 1.Tag.1.Key=tenon.sh/claim 3.ResourceType=fleet");
    call.assert_has("LaunchTemplateConfigs.2.Overrides.1.", "InstanceType=m5.large SubnetId=subnet-1 ImageId=ami-1");
}

#[tokio::test]
async fn a_reservation_s_market_decides_the_target_type() {
    let fake = Fake::new(|call| ec2(call, ""));
    for (capacity_block, interruptible) in [(false, false), (true, false), (false, true)] {
        let request =
            FleetRequest { capacity_type: CapacityType::Reserved, capacity_block, interruptible, ..request() };
        fake.aws().create_fleet("token", &request).await.unwrap();
    }
    let calls = fake.calls("CreateFleet");
    let targets = calls.iter().map(|call| call.get("TargetCapacitySpecification.DefaultTargetCapacityType"));
    assert_eq!(targets.collect::<Vec<_>>(), ["on-demand", "capacity-block", "reserved-capacity"]);
}

#[tokio::test]
async fn create_fleet_alone_is_never_retried() {
    let fake = Fake::new(|_| ec2_error(500, "InternalError", ""));
    assert_eq!(fake.aws().create_fleet("token", &request()).await.unwrap_err().kind, CloudErrorKind::Unknown);
    assert!(fake.aws().terminate("i-1").await.is_err());
    assert_eq!([fake.calls("CreateFleet").len(), fake.calls("TerminateInstances").len()], [1, 3]);
}

#[tokio::test]
async fn a_template_carries_every_setting_and_may_exist_already() {
    let template: LaunchTemplate = serde_json::from_value(json!({
        "name": "tenon.sh/1", "imageId": "ami-1", "userData": "abc", "instanceProfile": "p", "spot": true, "ipv6": true,
        "blockDevices": [{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "100G", "volumeType": "gp3"}}],
        "interfaces": [{"card": 0, "device": 0, "kind": "interface"}, {"card": 1, "device": 0, "kind": "efa-only"}],
        "securityGroupIds": ["sg-1"], "prefixCount": 2, "publicIp": false, "connectionTracking": {"udpTimeout": 30},
        "nestedVirtualization": "enabled", "dedicated": true, "placementGroupId": "pg-1", "partition": 2,
        "enclaves": true, "tags": {"a": "b"},
    }))
    .unwrap();
    let fake = Fake::new(|_| ec2_error(400, "InvalidLaunchTemplateName.AlreadyExistsException", ""));
    assert_eq!(fake.aws().create_template(&template).await, Ok(()));
    let call = &fake.calls("CreateLaunchTemplate")[0];
    call.assert_has("", "LaunchTemplateName=tenon.sh/1 TagSpecification.1.ResourceType=launch-template");
    for (part, pairs) in [
        ("", "ImageId=ami-1 UserData=YWJj IamInstanceProfile.Name=p CpuOptions.NestedVirtualization=enabled"),
        ("BlockDeviceMapping.1.", "DeviceName=/dev/xvda Ebs.VolumeSize=94 Ebs.VolumeType=gp3"),
        ("MetadataOptions.", "HttpTokens=required HttpPutResponseHopLimit=1 InstanceMetadataTags=disabled"),
        ("EnclaveOptions.", "Enabled=true"),
        ("Placement.", "Tenancy=dedicated GroupId=pg-1 PartitionNumber=2"),
        ("CapacityReservationSpecification.", "CapacityReservationPreference=none"),
        ("NetworkInterface.1.", "SecurityGroupId.1=sg-1 AssociatePublicIpAddress=false Ipv6AddressCount=1"),
        ("NetworkInterface.1.", "Ipv6PrefixCount=2 Ipv4PrefixCount= ConnectionTrackingSpecification.UdpTimeout=30"),
        ("NetworkInterface.2.", "InterfaceType=efa-only NetworkCardIndex=1 Ipv6AddressCount="),
        ("TagSpecification.", "1.ResourceType=network-interface 2.ResourceType=spot-instances-request"),
    ] {
        call.assert_has(&format!("LaunchTemplateData.{part}"), pairs);
    }
}

#[tokio::test]
async fn a_template_for_a_dedicated_reservation_names_both_and_has_no_enclaves_unasked() {
    let reservation = Some(("cr-1".to_owned(), tenon_machines::ReservationMarket::OnDemand));
    let fake = Fake::new(|call| ec2(call, ""));
    fake.aws().create_template(&LaunchTemplate { dedicated: true, reservation, ..Default::default() }).await.unwrap();
    let target = "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId=cr-1";
    let expected = format!("Placement.Tenancy=dedicated {target} EnclaveOptions.Enabled=");
    fake.calls("CreateLaunchTemplate")[0].assert_has("LaunchTemplateData.", &expected);
}

#[tokio::test]
async fn deleting_a_missing_template_succeeds() {
    let fake = Fake::new(|_| ec2_error(400, "InvalidLaunchTemplateName.NotFoundException", ""));
    assert_eq!(fake.aws().delete_template("tenon.sh/1").await, Ok(()));
}
