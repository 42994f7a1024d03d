//! The part of etcd's gRPC API that the store uses, declared here so that the build needs no
//! protoc. Fields that are never used are left out.

use prost::{Message, Oneof};

/// A request, with the method that takes it.
pub(super) trait Call: Message + Clone + 'static {
    const PATH: &'static str;
    type Answer: Message + Default + 'static;
}

macro_rules! calls {
    ($($request:ident $path:literal $answer:ty;)+) => {$(
        impl Call for $request {
            const PATH: &'static str = concat!("/etcdserverpb.", $path);
            type Answer = $answer;
        }
    )+};
}

calls! {
    Range "KV/Range" Found;
    Delete "KV/DeleteRange" Deleted;
    Txn "KV/Txn" TxnAnswer;
    LeaseGrant "Lease/LeaseGrant" LeaseState;
    LeaseRevoke "Lease/LeaseRevoke" ();
    KeepAlive "Lease/LeaseKeepAlive" LeaseState;
    TimeToLive "Lease/LeaseTimeToLive" LeaseDetails;
    WatchRequest "Watch/Watch" WatchAnswer;
    Authenticate "Auth/Authenticate" Authenticated;
    GetStatus "Maintenance/Status" MemberStatus;
    GetAlarms "Maintenance/Alarm" Alarms;
    GetMembers "Cluster/MemberList" Members;
}

/// Each field is `name: Type = tag, kind`.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = $tag:literal, $($kind:ident)+;)* })+) => {$(
        #[derive(Clone, Message)]
        pub(super) struct $name {
            $(#[prost($($kind,)+ tag = $tag)] pub(super) $field: $type,)*
        }
    )+};
}

messages! {
    Header {
        cluster: u64 = 1, uint64;
        revision: i64 = 3, int64;
        term: u64 = 4, uint64;
    }
    Pair {
        key: Vec<u8> = 1, bytes;
        created: i64 = 2, int64;
        modified: i64 = 3, int64;
        value: Vec<u8> = 5, bytes;
        lease: i64 = 6, int64;
    }
    Range {
        key: Vec<u8> = 1, bytes;
        end: Vec<u8> = 2, bytes;
        limit: i64 = 3, int64;
        revision: i64 = 4, int64;
        keys_only: bool = 8, bool;
    }
    Found {
        header: Header = 1, message required;
        pairs: Vec<Pair> = 2, message repeated;
        more: bool = 3, bool;
        count: i64 = 4, int64;
    }
    Put {
        key: Vec<u8> = 1, bytes;
        value: Vec<u8> = 2, bytes;
        lease: i64 = 3, int64;
    }
    Delete {
        key: Vec<u8> = 1, bytes;
    }
    Deleted {
        count: i64 = 2, int64;
    }
    Compare {
        relation: i32 = 1, int32;
        target: i32 = 2, int32;
        key: Vec<u8> = 3, bytes;
        created: Option<i64> = 5, int64 optional;
        modified: Option<i64> = 6, int64 optional;
        value: Option<Vec<u8>> = 7, bytes optional;
        end: Vec<u8> = 64, bytes;
    }
    Txn {
        conditions: Vec<Compare> = 1, message repeated;
        then: Vec<Op> = 2, message repeated;
        otherwise: Vec<Op> = 3, message repeated;
    }
    TxnAnswer {
        header: Header = 1, message required;
        succeeded: bool = 2, bool;
        outcomes: Vec<Outcome> = 3, message repeated;
    }
    Outcome {
        found: Option<Found> = 1, message optional;
        txn: Option<TxnAnswer> = 4, message optional;
    }
    LeaseGrant {
        seconds: i64 = 1, int64;
        id: i64 = 2, int64;
    }
    LeaseRevoke {
        id: i64 = 1, int64;
    }
    KeepAlive {
        id: i64 = 1, int64;
    }
    LeaseState {
        header: Header = 1, message required;
        seconds: i64 = 3, int64;
    }
    TimeToLive {
        id: i64 = 1, int64;
        with_keys: bool = 2, bool;
    }
    LeaseDetails {
        seconds_left: i64 = 3, int64;
        seconds_granted: i64 = 4, int64;
        keys: Vec<Vec<u8>> = 5, bytes repeated;
    }
    WatchRequest {
        create: Option<WatchCreate> = 1, message optional;
        cancel: Option<WatchCancel> = 2, message optional;
    }
    WatchCreate {
        key: Vec<u8> = 1, bytes;
        end: Vec<u8> = 2, bytes;
        filters: Vec<i32> = 5, int32 repeated;
        id: i64 = 7, int64;
    }
    WatchCancel {
        id: i64 = 1, int64;
    }
    WatchAnswer {
        id: i64 = 2, int64;
        created: bool = 3, bool;
        canceled: bool = 4, bool;
        events: Vec<Event> = 11, message repeated;
    }
    Event {
        pair: Pair = 2, message required;
    }
    GetStatus {}
    MemberStatus {
        header: Header = 1, message required;
        version: String = 2, string;
        size: i64 = 3, int64;
        leader: u64 = 4, uint64;
        quota: i64 = 12, int64;
    }
    GetAlarms {}
    Alarms {
        raised: Vec<Alarm> = 2, message repeated;
    }
    Alarm {
        member: u64 = 1, uint64;
        kind: i32 = 2, int32;
    }
    GetMembers {}
    Members {
        members: Vec<Member> = 2, message repeated;
    }
    Member {
        id: u64 = 1, uint64;
        name: String = 2, string;
        is_learner: bool = 5, bool;
    }
}

#[derive(Clone, Message)]
#[prost(skip_debug)]
pub(super) struct Authenticate {
    #[prost(string, tag = 1)]
    pub(super) user: String,
    #[prost(string, tag = 2)]
    pub(super) password: String,
}

#[derive(Clone, Message)]
#[prost(skip_debug)]
pub(super) struct Authenticated {
    #[prost(string, tag = 2)]
    pub(super) token: String,
}

#[derive(Clone, Message)]
pub(super) struct Op {
    #[prost(oneof = "Action", tags = "1, 2, 3, 4")]
    action: Option<Action>,
}

#[derive(Clone, Oneof)]
enum Action {
    #[prost(message, tag = 1)]
    Range(Range),
    #[prost(message, tag = 2)]
    Put(Put),
    #[prost(message, tag = 3)]
    Delete(Delete),
    #[prost(message, tag = 4)]
    Txn(Txn),
}

pub(super) const WITHOUT_PUTS: i32 = 0;
pub(super) const ALARM_NO_SPACE: i32 = 1;

/// The keys from the first up to, and not including, the second.
pub(super) type Span = (Vec<u8>, Vec<u8>);

impl Op {
    pub(super) fn get(key: Vec<u8>) -> Self {
        Self::range(Range::one(key))
    }

    pub(super) fn range(range: Range) -> Self {
        Self::new(Action::Range(range))
    }

    pub(super) fn put(key: Vec<u8>, value: Vec<u8>, lease: i64) -> Self {
        Self::new(Action::Put(Put { key, value, lease }))
    }

    pub(super) fn delete(key: Vec<u8>) -> Self {
        Self::new(Action::Delete(Delete { key }))
    }

    pub(super) fn txn(txn: Txn) -> Self {
        Self::new(Action::Txn(txn))
    }

    pub(super) fn is_txn(&self) -> bool {
        matches!(self.action, Some(Action::Txn(_)))
    }

    fn new(action: Action) -> Self {
        Self {
            action: Some(action),
        }
    }
}

impl Range {
    pub(super) fn one(key: Vec<u8>) -> Self {
        Self {
            key,
            ..Self::default()
        }
    }

    pub(super) fn over((key, end): Span) -> Self {
        Self {
            key,
            end,
            ..Self::default()
        }
    }
}

impl Compare {
    const GREATER: i32 = 1;
    const CREATED: i32 = 1;
    const MODIFIED: i32 = 2;
    const VALUE: i32 = 3;

    pub(super) fn created_at(key: Vec<u8>, revision: i64) -> Self {
        Self {
            key,
            target: Self::CREATED,
            created: Some(revision),
            ..Self::default()
        }
    }

    pub(super) fn modified_at(key: Vec<u8>, revision: i64) -> Self {
        Self {
            key,
            target: Self::MODIFIED,
            modified: Some(revision),
            ..Self::default()
        }
    }

    pub(super) fn holds(key: Vec<u8>, value: Vec<u8>) -> Self {
        Self {
            key,
            target: Self::VALUE,
            value: Some(value),
            ..Self::default()
        }
    }

    pub(super) fn absent(key: Vec<u8>) -> Self {
        Self::created_at(key, 0)
    }

    pub(super) fn present(key: Vec<u8>) -> Self {
        Self {
            relation: Self::GREATER,
            ..Self::absent(key)
        }
    }

    pub(super) fn empty((key, end): Span) -> Self {
        Self {
            end,
            ..Self::absent(key)
        }
    }
}

impl Txn {
    pub(super) fn when(conditions: Vec<Compare>, then: Vec<Op>) -> Self {
        Self {
            conditions,
            then,
            otherwise: Vec::new(),
        }
    }
}

/// Reads the outcomes of a transaction in the order of its operations.
pub(super) struct Outcomes(std::vec::IntoIter<Outcome>);

impl TxnAnswer {
    pub(super) fn into_outcomes(self) -> Outcomes {
        Outcomes(self.outcomes.into_iter())
    }
}

impl Outcomes {
    pub(super) fn pairs(&mut self) -> Option<Vec<Pair>> {
        Some(self.found()?.pairs)
    }

    pub(super) fn found(&mut self) -> Option<Found> {
        self.0.next()?.found
    }

    pub(super) fn skip(&mut self) -> Option<()> {
        self.0.next().map(drop)
    }

    pub(super) fn txn(&mut self) -> Option<TxnAnswer> {
        self.0.next()?.txn
    }
}
