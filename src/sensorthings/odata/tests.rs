use proptest::prelude::*;

use super::*;
use crate::model::sensorthings::EntityId;
use crate::model::topic::{Root, TopicKey};

fn path(below_root: &str) -> Option<Path> {
    let root: Root = "http://a.example/sta".parse().unwrap();
    let topic = TopicKey::of_url(&format!("{root}/{below_root}")).unwrap();
    Path::of(&root, &topic)
}

fn is_foreign(filter: &str) -> bool {
    matches!(Expression::of_tidy(filter), Expression::Foreign(_))
}

#[test]
fn a_text_id_may_hold_what_would_end_it() {
    let path = path("v2.0/Datastreams('a/b''c%2B)')/Observations?$Filter=x eq '%2B'").unwrap();
    assert_eq!(
        path.segments()[0].id,
        Some(EntityId::Text("a/b'c+)".into()))
    );
    let resource = path.resource.below_version();
    assert_eq!(resource, "Datastreams('a/b''c+)')/Observations");
    assert_eq!(path.options.to_string(), "$filter=x eq '+'");
    assert!(path.is_observations());
}

#[test]
fn spaces_in_a_path_are_skipped_as_frost_skips_them() {
    let spaced = path("v1.1/ Datastreams ( 1 ) / Thing/Datastreams(2)/ Observations").unwrap();
    let plain = path("v1.1/Datastreams(1)/Thing/Datastreams(2)/Observations").unwrap();
    assert_eq!(spaced, plain);
}

#[test]
fn only_sets_and_relations_to_many_are_collections() {
    for many in ["Things", "FeaturesOfInterest", "Things(1)/Locations"] {
        assert!(path(&format!("v1.1/{many}")).unwrap().is_collection());
    }
    for one in [
        "Things(1)",
        "Datastreams(1)/Thing",
        "Things(1)/properties",
        "Observations(1)/result[0]/$value",
    ] {
        assert!(!path(&format!("v1.1/{one}")).unwrap().is_collection());
    }
    for other in [
        "plant/line1",
        "v1.1",
        "v1.1/",
        "v2.0/$request",
        "v3/Things",
        "v1.1/Things(1)//Datastreams",
        "v1.1/Things(1);x",
        "v1.1/Things(1)Datastreams",
    ] {
        assert_eq!(path(other), None, "{other}");
    }
}

/// One for each production of an expression in the grammar of FROST 2.4.
#[test]
fn frosts_expressions_are_understood_and_printed_as_they_were_written() {
    for filter in [
        "a eq 1 or b ne -2.5 and not c gt 1E-3",
        "not (a ge 1 or b le 2) and (c lt 3)",
        "(a add 1) mul 2 sub b div 3 mod 4 eq 0",
        "name in ('a''b',2,null,true) and 'x' in properties/tags",
        "result[0][12]/a.b-c_d/0/@iot.id eq false",
        "substringof('a',tolower(name)) or (startswith(name,'b')) eq true",
        "substring(name,length(name) sub 1,1) eq concat('a','b')",
        "time gt now() sub duration'P1DT2.5S' and time lt 2026-01-31T12:00:00.5+01:00",
        "date(time) eq 2026-01-31 and time(time) gt 12:30",
        "during(time,2026-01-01T00:00Z/2026-02-01T00:00:00Z)",
        "overlaps(time,P1D/2026-01-01T00:00:00Z) or meets(time,2026-01-01T00:00:00Z/PT1H)",
        "geo.distance(location,geography'POINT (8 49)') lt 1",
        "Thing/Datastreams/any(d: d/name eq 'a' and $it/id gt d/id)",
    ] {
        assert!(!is_foreign(filter), "{filter}");
        assert_eq!(Expression::of_tidy(filter).to_string(), filter);
    }
    let query = "$filter=a eq ';&'&$select=id,properties/a[1]&$expand=A/B($select=*;\
        $expand=C($top=1),D;$orderby=a add 1 desc,id asc;$count=false;$skip=2),E&$top=3";
    assert_eq!(Options::read(query).to_string(), query);
    assert_eq!(Options::read(query).foreign, []);
}

#[test]
fn operators_bind_as_they_do_in_frost() {
    let bare = |filter| {
        let mut tree = Expression::of_tidy(filter);
        tree.remove_groups();
        tree
    };
    for (written, meant) in [
        ("a or b and c", "a or (b and c)"),
        ("not a eq b and c", "(not (a eq b)) and c"),
        ("a sub b sub c mul d eq e", "((a sub b) sub (c mul d)) eq e"),
    ] {
        assert_eq!(bare(written), bare(meant));
    }
    assert_ne!(bare("a sub b sub c"), bare("a sub (b sub c)"));
}

#[test]
fn what_frost_would_cut_into_other_tokens_is_foreign() {
    for filter in [
        "result eq 1divresult",
        "result eq nulldivresult",
        "notresult",
        "a EQ 1",
        "a eq 1 eq 2",
        "a has Color'red'",
        "a eq geography'x''y'",
        "a eq \"b\"",
    ] {
        assert!(is_foreign(filter), "{filter}");
    }
    let deep = format!("{}a{}", "(".repeat(2000), ")".repeat(2000));
    assert!(is_foreign(&deep));
    assert!(is_foreign(&format!("a{}", " add 1".repeat(2000))));
}

#[test]
fn foreign_text_is_kept_unless_it_could_leave_its_place() {
    let options = Options::read("$filter=a has b or c&$select=distinct:a&$expand=*($levels=2)");
    let with_id = options.filtered([Expression::compare("id", Operator::Gt, 1)]);
    assert_eq!(
        with_id.to_string(),
        "$filter=(a has b or c) and (id gt 1)&$select=distinct:a&$expand=*($levels=2)"
    );
    for query in [
        "$filter=id gt 0) or (id gt 0",
        "$filter=name eq 'a",
        "$select=id;$expand=Thing",
        "$filter=",
        "$top=-1",
        "$apply=x",
    ] {
        let mut options = Options::read(query);
        assert_eq!(options.foreign.drain(..).count(), 1, "{query}");
        assert!(options.is_empty(), "{query}");
    }
    assert_eq!(Options::read("$filter=a&$FILTER=b").foreign.len(), 1);
}

#[test]
fn options_are_split_at_the_top_level_only() {
    let options = written_options("$expand=D($top=1&$skip=2)&$filter=n eq 'a&$top=('&x");
    let names: Vec<_> = options.into_iter().map(|option| option.name).collect();
    assert_eq!(names, ["$expand", "$filter", "x"]);
}

#[test]
fn only_what_can_change_the_answer_makes_another_query() {
    let normal = |query| Options::read(query).normalised().to_string();
    for (one, other) in [
        ("$select=a&$filter=b gt 1", "$filter=b gt 1&$select=a"),
        ("$select=a,b", "$select=b, a"),
        ("$filter=( f(a , b)  eq (1) )", "$filter=f(a,b) eq 1"),
        (
            "$expand=A($top=1;$select=a,b),B",
            "$expand=B,A($select=b,a;$top=1)",
        ),
    ] {
        assert_eq!(normal(one), normal(other));
    }
    for (one, other) in [
        ("$filter=a eq 'x  y'", "$filter=a eq 'x y'"),
        ("$filter=(a or b) and (c)", "$filter=a or b and c"),
        ("$expand=A($orderby=a,b)", "$expand=A($orderby=b,a)"),
        ("$expand=A($top=1),B", "$expand=A,B($top=1)"),
    ] {
        assert_ne!(normal(one), normal(other));
    }
}

#[test]
fn a_filter_has_the_spelling_that_stored_feed_keys_have() {
    for (written, stored) in [
        (
            "( (a eq 'x'' ) ,  y') or  not ( b ) )",
            "(a eq 'x'' ) ,  y') or not (b)",
        ),
        ("((not(a)and\u{a0}b / c eq'x'))", "not(a)and b / c eq'x'"),
        ("f ( 1 , 2 ) in ( 3 )", "f (1,2) in (3)"),
        ("(( ))", "()"),
    ] {
        assert_eq!(tidy(written).as_deref(), Some(stored));
    }
    assert_eq!(tidy("a eq 'x"), None);
    assert_eq!(tidy("a) or (b"), None);
}

#[test]
fn every_id_is_in_one_batch_and_a_long_one_has_its_own() {
    let mut ids: Vec<_> = (0..500).map(EntityId::Number).collect();
    ids.insert(250, EntityId::Text("'".repeat(1000).into()));
    let batches: Vec<_> = id_batches("id", &ids).collect();
    let printed: Vec<_> = batches.iter().map(|it| it.condition.to_string()).collect();
    let each: Vec<_> = ids.iter().map(|id| format!("id eq {id}")).collect();
    assert_eq!(printed.join(" or "), each.join(" or "));
    for (batch, text) in batches.iter().zip(&printed) {
        assert_eq!(batch.ids, text.matches("id eq ").count());
        assert!(text.len() <= 1600 || batch.ids == 1);
    }
}

fn literal() -> impl Strategy<Value = Literal> {
    prop_oneof![
        Just(Literal::Null),
        any::<bool>().prop_map(Literal::Boolean),
        r"-?[1-9][0-9]{0,3}(\.[0-9])?(E-?[1-9])?".prop_map(Literal::Number),
        r"2026-01-31(T12:00(:00\.5)?(Z|\+01:00)(/P1D)?)?".prop_map(Literal::Time),
        r"[a ()',;&=$/\\é]{0,6}".prop_map(Literal::Text),
        "P[1-9]D".prop_map(Literal::Duration),
        r"POINT ?\(1 2\)".prop_map(Literal::Geography),
    ]
}

fn member() -> impl Strategy<Value = Member> {
    let step = prop_oneof![
        "[a-zA-Z0-9][a-z0-9._-]{0,4}|or|not|any".prop_map(Step::Name),
        (0..9_i64).prop_map(Step::Index),
    ];
    let first = "id|result|Thing|P1|@iot\\.id|größe".prop_map(Step::Name);
    (first, prop::collection::vec(step, 0..3))
        .prop_map(|(first, rest)| Member([vec![first], rest].concat()))
}

/// Without groups, so that the printer has to find every parenthesis itself.
fn expression() -> impl Strategy<Value = Expression> {
    use prop::collection::vec;

    let leaf = prop_oneof![
        literal().prop_map(Expression::Literal),
        member().prop_map(Expression::Member),
    ];
    leaf.prop_recursive(4, 24, 3, |inner| {
        let operators = Operator::ALL.into_iter().filter(|it| *it != Operator::In);
        let operator = prop::sample::select(Vec::from_iter(operators));
        let binary = |(left, operator, right): (Expression, _, Expression)| {
            Expression::Binary(left.into(), operator, right.into())
        };
        let list = vec(literal(), 1..3).prop_map(Expression::List);
        prop_oneof![
            vec(inner.clone(), 2..4).prop_map(Expression::And),
            vec(inner.clone(), 2..4).prop_map(Expression::Or),
            inner.clone().prop_map(|it| Expression::Not(it.into())),
            (inner.clone(), operator, inner.clone()).prop_map(binary),
            (inner.clone(), Just(Operator::In), list).prop_map(binary),
            vec(inner.clone(), 0..3).prop_map(|it| Expression::Call("geo.f".into(), it)),
            (member(), inner).prop_map(|(collection, condition)| Expression::Any {
                collection,
                variable: "x".into(),
                condition: condition.into(),
            }),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_printed_tree_reads_as_itself_also_inside_an_expansion(
        tree in expression(),
        field in member(),
    ) {
        let mut inner = Options::default().limited_to(1);
        inner.filter = Some(tree.clone());
        inner.select.push(Field::Member(field.clone()));
        let printed = Options::default().expanding("Things", inner).to_string();
        let read = Options::read(&printed);
        prop_assert_eq!(read.to_string(), printed);

        let (_, inner) = read.expansions_of("Things").next().unwrap();
        let inner = inner.clone().normalised();
        prop_assert_eq!(inner.filter, Some(tree));
        prop_assert_eq!(inner.select, [Field::Member(field)]);
    }

    #[test]
    fn no_text_leaves_its_place(
        query in r"(\$filter=|\$select=|\$expand=|[ a1()',;&/]| or | eq ){1,14}",
    ) {
        crate::fuzz::odata(format!("Things?{query}").as_bytes());
    }
}
