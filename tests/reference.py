"""BSN as plain loops in float64, written from the paper, for the tests to compare with."""

import math

import numpy as np


def overlap(a, b):
    return max(0, min(a[1], b[1]) - max(a[0], b[0]))


def iou(a, b):
    union = (a[1] - a[0]) + (b[1] - b[0]) - overlap(a, b)
    return overlap(a, b) / union if union > 0 else 0


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rescale(rows, size):
    centres = (np.arange(size) + 0.5) * len(rows) / size
    return np.stack([np.interp(centres, np.arange(len(rows)) + 0.5, c) for c in rows.T], axis=1)


def tem(params, features, logit_scale=1):
    x = np.asarray(features, float)
    for name in ("conv1", "conv2"):
        kernel, bias = (np.asarray(params[name][key], float) for key in ("kernel", "bias"))
        y = np.tile(bias, (len(x), 1))
        for t in range(len(x)):
            for tap in range(3):
                if 0 <= t + tap - 1 < len(x):
                    y[t] += x[t + tap - 1] @ kernel[tap]
        x = np.maximum(y, 0)
    return logit_scale * dense(params["conv3"], x)


def dense(params, x):
    return x @ np.asarray(params["kernel"], float) + np.asarray(params["bias"], float)


def pem(params, feature, scale=1):
    hidden = np.maximum(scale * dense(params["fc1"], np.asarray(feature)), 0)
    return sigmoid(scale * dense(params["fc2"], hidden))[0]


def tem_labels(instances, size, release=False):
    labels = np.zeros((size, 3), bool)
    for t in range(size):
        for start, end in instances:
            half = max(1, (end - start) / 10) / 2 if release else (end - start) / 10
            regions = [(start, end), (start - half, start + half), (end - half, end + half)]
            for kind, region in enumerate(regions):
                labels[t, kind] |= overlap((t, t + 1), region) > 0.5
    return labels


def tem_loss(logits, labels, release=False):
    """Over the snippets of a whole batch, as rows."""
    total, count = 0, len(logits)
    for kind, weight in enumerate([2, 1, 1]):
        positives = labels[:, kind].sum()
        for p, positive in zip(sigmoid(logits[:, kind]), labels[:, kind], strict=True):
            alpha = count / (positives if positive else count - positives) / (2 if release else 1)
            total -= weight * alpha * math.log(p if positive else 1 - p) / count
    return total


def boundaries(curve, release=False):
    found = []
    for t, p in enumerate(curve):
        peak = 0 < t < len(curve) - 1 and p > curve[t - 1] and p > curve[t + 1]
        high = (p > 0.5 * max(curve) or t in (0, len(curve) - 1)) if release else p > 0.9
        if peak or high:
            found.append(t)
    return found


def candidates(p_start, p_end, shortest, longest, count, release=False):
    """(start, end, score), best first, and the earlier first among equals."""
    pairs = [
        (s + 0.5, e + 0.5, float(p_start[s]) * float(p_end[e]))
        for s in boundaries(p_start, release)
        for e in boundaries(p_end, release)
        if shortest <= e - s <= longest
    ]
    return sorted(pairs, key=lambda pair: -pair[2])[:count]


def bsp(actionness, start, end, release=False):
    def at(x):
        return np.interp(x, np.arange(-1, len(actionness) + 1) + 0.5, [0, *actionness, 0])

    def region(low, high, points):
        h = (high - low) / (points - 1)
        around = [-h / 2, -h / 6, h / 6, h / 2] if release else [0]
        return [np.mean([at(low + i * h + shift) for shift in around]) for i in range(points)]

    d = end - start
    first, last = region(start - d / 5, start + d / 5, 8), region(end - d / 5, end + d / 5, 8)
    centre = region(start, end, 16)
    return centre + first + last if release else first + centre + last


def suppress(rows, count, rescore):
    """Rows are (start, end, score). `rescore(pick, IoU, score)` returns None to remove a row."""
    rows, picks = list(rows), []
    while rows and len(picks) < count:
        pick = rows.pop(max(range(len(rows)), key=lambda i: rows[i][2]))
        picks.append(pick)
        rows = [(*row[:2], rescore(pick, iou(pick, row), row[2])) for row in rows]
        rows = [row for row in rows if row[2] is not None]
    return np.array(picks).reshape(-1, 3)


def soft_nms(rows, count, threshold, epsilon=0.75):
    def decay(_, shared, score):
        return score * math.exp(-(shared**2) / epsilon) if shared >= threshold else score

    return suppress(rows, count, decay)


def release_soft_nms(rows, count, length):
    def decay(pick, shared, score):
        over = shared > 0.65 + 0.25 * (pick[1] - pick[0]) / length + 1e-12
        return score * math.exp(-(shared**2) / 0.75) if over else score

    return suppress(rows, count, decay)


def greedy_nms(rows, count, threshold):
    return suppress(rows, count, lambda _, shared, score: None if shared >= threshold else score)


def cover(segments, weights, count, labels=None, lowest=0.475, highest=0.975):
    """(start, end, gain) of each pick, computing every gain afresh each time."""
    segments, labels = (
        np.asarray(segments, float),
        np.zeros(len(weights)) if labels is None else labels,
    )
    recall = np.zeros((len(segments), len(segments)))
    for i, (start, end) in enumerate(segments):
        shared = np.maximum(np.minimum(end, segments[:, 1]) - np.maximum(start, segments[:, 0]), 0)
        overlap = shared / (end - start + segments[:, 1] - segments[:, 0] - shared)
        recall[i] = np.clip((overlap - lowest) / (highest - lowest), 0, 1) * (labels == labels[i])
    covered, picks = np.zeros(len(segments)), []
    while len(picks) < count:
        gains = np.maximum(recall - covered, 0) @ np.asarray(weights, float)
        if gains.max(initial=0) <= 0:
            break
        picks.append((*segments[gains.argmax()], gains.max()))
        covered = np.maximum(covered, recall[gains.argmax()])
    return np.reshape(picks, (-1, 3))


def average_precision(truths, predictions, threshold):
    """Of (video, segment) instances, and (video, segment, score) predictions."""
    free, hits = list(truths), []
    for video, segment, _ in sorted(predictions, key=lambda row: -row[2]):
        offers = [(iou(segment, s), -i) for i, (v, s) in enumerate(free) if v == video]
        overlap, index = max(offers, default=(0, 0))
        hits.append(overlap >= threshold)
        if hits[-1]:
            del free[-index]
    precision = [np.mean(hits[: k + 1]) for k in range(len(hits))]
    return sum(max(precision[k:]) for k, hit in enumerate(hits) if hit) / len(truths)
