//! Finds the locks in a scope, and describes their contenders.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::try_join;
use zookeeper_client::Stat;

use super::error::Outcome;
use super::folder::{Details, Folder, between};
use super::layout::{Entry, path_problem, unescape};
use super::tree::{Data, Tree};
use crate::id::Id;
use crate::name::Name;
use crate::store::{Listed, Scope};
use crate::{Mode, Token};

type Locks = Vec<(Name, Folder)>;

impl Tree<'_> {
    pub(super) async fn list(&self, scope: Scope<'_>) -> Outcome<Vec<Listed>> {
        self.meta().await?;
        let now = self.now().await?;
        let layout = &self.store.layout;
        let locks = match scope {
            Scope::Lock(name) => vec![(name.clone(), self.folder(&layout.folder(name)?).await?)],
            Scope::Prefix(prefix) if layout.is_native() => self.own_locks(prefix).await?,
            Scope::Prefix(prefix) => self.shared_locks(prefix).await?,
        };

        let entries = locks.iter().flat_map(|(name, folder)| {
            let entries = folder.entries.iter();
            entries.map(move |entry| ((name, entry), folder.path_of(entry)))
        });
        let (entries, paths): (Vec<_>, Vec<_>) = entries.unzip();
        let (nodes, waits) = try_join(self.data_of_each(&paths), self.waits(&locks)).await?;
        let mut listed = Vec::new();
        for (((name, entry), path), node) in entries.into_iter().zip(&paths).zip(nodes) {
            if let Some(node) = node {
                let waited = entry.id.and_then(|id| waits.get(&id).copied());
                listed.push(Listed {
                    waited: waited.unwrap_or_default(),
                    ..self.describe(name, entry, path, &node, &now)?
                });
            }
        }
        for (name, folder) in &locks {
            for delay in self.delays(folder).await? {
                let unreadable = || self.damaged(format_args!("{} is unreadable", delay.path));
                listed.push(Listed {
                    name: name.clone(),
                    mode: Mode::from_code(&delay.marker.mode).ok_or_else(unreadable)?,
                    token: delay.marker.token.and_then(Token::new),
                    owner: Some(delay.marker.entry.owner()),
                    value: None,
                    age: None,
                    waited: Duration::ZERO,
                    lease_left: None,
                    delay: Some(delay.left),
                    foreign: false,
                    handle: delay.path,
                });
            }
        }
        Ok(listed)
    }

    /// How long each entry that may hold had waited, from its claim.
    async fn waits(&self, locks: &Locks) -> Outcome<HashMap<Id, Duration>> {
        let mut ids = Vec::new();
        for (_, folder) in locks {
            let may_hold = |&(ahead, entry): &(usize, &Entry)| {
                entry.mode == Mode::Shared || ahead < entry.mode.capacity()
            };
            let holders = folder.entries.iter().enumerate().take_while(may_hold);
            ids.extend(holders.filter_map(|(_, entry)| entry.id));
        }
        let paths = Vec::from_iter(ids.iter().map(|&id| self.store.layout.claim(id)));
        let claims = self.data_of_each(&paths).await?;
        let mut waits = HashMap::new();
        for ((id, path), claim) in ids.into_iter().zip(&paths).zip(claims) {
            if let Some((data, _)) = claim {
                let details: Details = self.parse_json(path, &data)?;
                waits.extend(details.waited_ms.map(|ms| (id, Duration::from_millis(ms))));
            }
        }
        Ok(waits)
    }

    fn describe(
        &self,
        name: &Name,
        entry: &Entry,
        path: &str,
        (data, stat): &Data,
        now: &Stat,
    ) -> Outcome<Listed> {
        let own = entry
            .id
            .map(|_| self.details(path, data, stat))
            .transpose()?;
        Ok(Listed {
            name: name.clone(),
            handle: entry.node.clone(),
            mode: entry.mode,
            token: own.as_ref().map(|&(_, token)| token),
            owner: own.as_ref().map(|(details, _)| details.owner()),
            value: own.and_then(|(details, _)| details.value).map(Into::into),
            age: Some(between(stat.ctime, now.mtime).unwrap_or_default()),
            waited: Duration::ZERO,
            // The servers do not tell when a session ends.
            lease_left: None,
            delay: None,
            foreign: entry.id.is_none(),
        })
    }

    /// The names that start with `prefix` in the buckets below `top`, and the path of each.
    pub(super) async fn names_below(
        &self,
        top: &str,
        prefix: &str,
    ) -> Outcome<(Vec<Name>, Vec<String>)> {
        let buckets = self.children(top).await?;
        let buckets = Vec::from_iter(buckets.iter().map(|bucket| format!("{top}/{bucket}")));
        let (mut names, mut paths) = (Vec::new(), Vec::new());
        for (bucket, nodes) in buckets.iter().zip(self.children_of_each(&buckets).await?) {
            for node in nodes {
                let unknown =
                    || self.damaged(format_args!("{bucket} has the unknown node {node:?}"));
                let name = unescape(&node).ok_or_else(unknown)?;
                if name.as_str().starts_with(prefix) {
                    names.push(name);
                    paths.push(format!("{bucket}/{node}"));
                }
            }
        }
        Ok((names, paths))
    }

    async fn own_locks(&self, prefix: &str) -> Outcome<Locks> {
        let (names, paths) = self.names_below(&self.store.layout.locks(), prefix).await?;
        let children = self.children_of_each(&paths).await?;
        let mut locks = Vec::new();
        for ((name, path), children) in names.into_iter().zip(&paths).zip(children) {
            locks.push((name, self.parse_folder(path, children).await?));
        }
        Ok(locks)
    }

    /// Walks the tree, since any node may be a lock. Names start with a slash if `prefix` does.
    async fn shared_locks(&self, prefix: &str) -> Outcome<Locks> {
        let layout = &self.store.layout;
        let (slash, prefix) = prefix.split_at(usize::from(prefix.starts_with('/')));
        let is_valid = |name: &str| path_problem(name, layout.reserved()).is_none();
        let path_of = |name: &String| match format!("{}/{name}", layout.chroot) {
            path if name.is_empty() && path != "/" => layout.chroot.clone(),
            path => path,
        };
        let start = prefix.rsplit_once('/').map_or("", |(parent, _)| parent);
        let mut level = Vec::from_iter((start.is_empty() || is_valid(start)).then(|| start.into()));
        let mut locks = Vec::new();
        while !level.is_empty() {
            let paths = Vec::from_iter(level.iter().map(path_of));
            let children = self.children_of_each(&paths).await?;
            let names = std::mem::take(&mut level);
            for ((name, path), children) in names.iter().zip(&paths).zip(children) {
                let below = children.iter().filter(|node| Entry::parse(node).is_none());
                let below = below.map(|node| match name.as_str() {
                    "" => node.clone(),
                    _ => format!("{name}/{node}"),
                });
                level.extend(below.filter(|name| name.starts_with(prefix) && is_valid(name)));
                if name != start
                    && let Ok(name) = Name::new(&format!("{slash}{name}"))
                {
                    locks.push((name, self.parse_folder(path, children).await?));
                }
            }
        }
        Ok(locks)
    }
}
