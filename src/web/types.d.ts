// What the page reads of the JSON API, which docs/page.md describes.

type Health = "healthy" | "degraded" | "unavailable";

interface Share {
  memoryMiB: number;
  cores: number;
  slots: number;
}

interface Summary {
  time: string;
  ageSeconds: number;
  isSnapshot: boolean;
  namespaces: NamespaceUsage[];
  held: HeldRoom[];
  models: ModelTotal[];
  nodes: NodeLine[];
}

interface ModelTotal {
  vendor: string;
  model: string;
  nodes: number;
  cards: number;
  idle: number;
  unavailable: number;
  room: Record<string, number>;
}

interface NodeLine {
  name: string;
  model: string | null;
  groups: string[];
  cards: number;
  used: number;
  health: Health;
  trouble: string | null;
  closed: string | null;
  cordoned: boolean;
}

interface NodeView {
  name: string;
  closed: string | null;
  trouble: string | null;
  cordoned: boolean;
  groups: { level: string; name: string }[];
  cards: Card[];
  links: Link[];
  faults: { source: string; faults: Fault[] }[];
}

interface Card {
  id: string;
  index: number;
  pool: string | null;
  model: string;
  numa: number;
  outage: string | null;
  health: Health;
  capacity: Share;
  used: Share;
  pods: Slice[];
}

interface PodName {
  namespace: string;
  name: string;
}

type Slice = Share & PodName & { stage: string };

interface Link {
  a: number;
  b: number;
  path: string;
  name: string;
  lanes: number;
}

interface Fault {
  action: "isolate" | "avoid" | "ignore";
  summary: string;
}

interface Backlog {
  total: number;
  pods: Waiter[];
}

interface Waiter {
  namespace: string;
  name: string;
  created: string | null;
  asks: string;
}

interface NamespaceUsage {
  name: string;
  pods: number;
  cards: number;
  models: Record<string, number>;
  waiting: number;
  longestWaitSeconds: number;
}

interface HeldRoom extends PodName {
  kind: string;
  cards: number;
  nodes: string[];
  why: string;
}

interface Jobs {
  total: number;
  jobs: JobLine[];
}

interface JobLine extends PodName {
  kind: string;
  gang: boolean;
  queued: boolean;
  pods: number;
  bound: number;
  cards: number;
}

interface Found {
  nodes: string[];
  jobs: Jobs;
  pods: Jobs;
  namespaces: string[];
}

interface Explanation extends PodName {
  kind: string;
  verdict: string;
  summary: string;
  job?: { kind: string; name: string };
  members?: Member[];
  best: Candidate[];
  refusals: Refusal[];
  remedies: { change: string; pods?: PodName[] }[];
  makeRoom: { action: string; summary: string; pods: PodName[] }[];
  notes: string[];
  notEvaluated: string[];
}

interface Member {
  name: string;
  rank: number | null;
  bound: boolean;
  node: string | null;
  cards: string | null;
}

interface Refusal {
  message: string;
  sentence: string;
  detail: string | null;
  nodes: string[];
}

interface Candidate {
  node: string;
  score: number;
  containers: { pooled: boolean; cards: { index: number }[]; ringName: string | null }[];
  terms: { name: string; value: number; weight: number }[];
}

interface Decision {
  time: string;
  namespace: string;
  name: string;
  outcome: string;
  message: string;
  count: number;
}

interface Config {
  policies: Record<string, { weights: Record<string, number>; cards: string }>;
  topology: string | null;
  invalid: Record<string, string>;
  failingKinds: Record<string, string>;
  unmatched: { configMap: string; message: string }[];
}
