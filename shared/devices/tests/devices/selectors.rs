use super::*;

const MATCH: &str = "0";
const MISMATCH: &str = "no device of DeviceClass any is known to match the request main";

fn verdict(expression: &str) -> String {
    let attributes = json!({
        "model": {"string": "Big One"}, "cores": {"int": 8}, "fast": {"bool": true}, "firmware": {"version": "1.10.0+b7"},
        "other.io/rack": {"string": "r1"}, "uuid": {"unknown": 0}, "lanes": {"ints": [1, 2]},
    });
    let pool = pool([json!({"attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}})]);
    let expression =
        expression.replace("$A", "device.attributes['example.com']").replace("$C", "device.capacity['example.com']");
    allocate(&[&pool], &[claim(json!({"selectors": cel(&expression)}))]).remove(0)
}

#[test]
fn what_kubernetes_adds_to_cel_has_its_meaning() {
    let true_ones = [
        "device.driver == 'example.com' && !device.allowMultipleAllocations",
        "$A.model in ['Small', 'Big One'] && $A.cores >= 8 && $A.fast && $A['cores'] == 8",
        "device.attributes['other.io'].rack == 'r1' && device.attributes.size() == 2",
        "$C.memory.compareTo(quantity('80Gi')) == 0 && $C.memory == quantity('81920Mi')",
        "$C.memory.isGreaterThan(quantity('80G')) && $C.memory.sub(quantity('1Gi')).add(1).isLessThan($C.memory)",
        "$C.memory.asInteger() == 85899345920 && $C.memory.isInteger() && $C.memory.sign() == 1 && !isQuantity('x')",
        "$A.firmware.isGreaterThan(semver('1.9.0')) && $A.firmware == semver('1.10.0') && $A.firmware.minor() == 10",
        "semver('1.0.0-rc.1').compareTo(semver('1.0.0')) < 0 && !isSemver('1.0')",
        "$A.model.lowerAscii().matches('^big.*e$') && $A.model.startsWith('Big') && $A.model.contains('g O')",
        "has($A.model) && !has($A.colour) && 'cores' in $A && !('nowhere.io' in device.attributes)",
        "!has(device.attributes['nowhere.io'].model)",
        "$A.?colour.orValue('red') == 'red' && $A.?cores.orValue(0) == 8",
        "cel.bind(own, $A, own.cores == 8 && cel.bind(twice, own.cores * 2, twice == 16))",
        "['a', 'Big'].exists(word, $A.model.startsWith(word)) && $A.exists(name, name == 'fast')",
    ];
    for expression in true_ones {
        assert_eq!(verdict(expression), MATCH, "{expression}");
        assert_eq!(verdict(&format!("!({expression})")), MISMATCH, "{expression}");
    }
}

#[test]
fn a_value_that_is_not_known_gives_no_answer_unless_the_rest_settles_it() {
    for expression in [
        "$A.uuid == 'x'",
        "$A.uuid != 'x'",
        "$A['uuid'] in ['x']",
        "$A.?uuid.orValue('') != 'x'",
        "$A.uuid != 'x' && true",
    ] {
        assert!(verdict(expression).contains("turns on the attribute uuid"), "{expression}: {}", verdict(expression));
    }
    assert!(verdict("1 in $A.lanes").contains("turns on the attribute lanes"));
    assert_eq!([verdict("$A.uuid == 'x' || $A.fast"), verdict("has($A.uuid)")], [MATCH; 2]);
    assert_eq!(verdict("$A.uuid == 'x' && !$A.fast"), MISMATCH);
}

#[test]
fn a_selector_that_cannot_be_evaluated_says_why() {
    let cases = [
        ("device.driver ==", "is not valid CEL at line 1"),
        ("", "is not valid CEL"),
        ("$A.colour == 'red'", "colour"),
        ("$A.cores", "neither true nor false"),
        ("$C.memory.isLessThan(quantity('lots'))", "is not a quantity"),
        ("$A.model.matches('(')", "fails"),
        ("$A.cores / 0 == 1", "fails"),
        ("url('x').getHost() == 'x'", "calls getHost(), which Tenon cannot evaluate"),
    ];
    for (expression, words) in cases {
        assert!(verdict(expression).contains(words), "{expression}: {}", verdict(expression));
    }
}

#[test]
fn a_selector_that_could_take_long_or_fill_the_memory_is_refused_unevaluated() {
    let nested = |levels, wrap: &dyn Fn(String) -> String| (0..levels).fold("true".to_owned(), |inner, _| wrap(inner));
    let cases = [
        (nested(8, &|inner| format!("[0,1,2,3,4,5,6,7,8,9].all(x, {inner})")), "steps for one device"),
        (nested(4, &|inner| format!("$A.all(x, {inner})")), "steps for one device"),
        (
            format!("cel.bind(x, 'ab', {})", nested(14, &|inner| format!("cel.bind(x, x+x+x+x, {inner})"))),
            "steps for one device",
        ),
        (
            format!("['ab'].all(x, {})", nested(7, &|inner| format!("[x+x+x+x+x+x].all(x, {inner})"))),
            "steps for one device",
        ),
        (format!("{}1 > 0", "1+".repeat(5000)), "has a selector that is"),
        (format!("device{}", ".a".repeat(5000)), "has a selector that is"),
        (format!("{}true{}", "(".repeat(5000), ")".repeat(5000)), "has a selector that is"),
        (format!("'{}' != ''", "x".repeat(11_000)), "is longer than 10240 bytes"),
    ];
    for (expression, words) in cases {
        assert!(verdict(&expression).contains(words), "{expression:.60}: {}", verdict(&expression));
    }
}

#[test]
fn the_bound_on_cost_holds_for_all_of_a_claim_s_selectors_together() {
    let list = format!("{:?}", Vec::from_iter(0..20));
    let heavy = |n| json!({"cel": {"expression": format!("{list}.all(a, {list}.all(b, a != {n}))")}});
    let outcome = |count| {
        let selectors: Value = (100..100 + count).map(heavy).collect();
        allocate(&[&pool([json!({})])], &[claim(json!({"selectors": selectors}))]).remove(0)
    };
    assert_eq!(outcome(1), "0");
    assert!(outcome(32).starts_with("its selectors may take"), "{}", outcome(32));
}
