#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "cli/common/text.hpp"
#include "cli/profile/views.hpp"

namespace hugeslab::cli {
namespace {

constexpr int kRowHeight = 20;
constexpr double kLeastShare = 1e-4;  // narrower boxes are left out

constexpr char kStyle[] = R"(
  svg { font: 12px system-ui, sans-serif; }
  #heading { font-size: 16px; font-weight: bold; }
  #hint { fill: #555; }
  .warning { fill: #b00020; font-weight: bold; }
  .box { cursor: pointer; }
  .box rect { stroke: white; }
  .box:hover rect { stroke: black; }
  .box text { pointer-events: none; }
)";

// Without it the image is complete, but does not zoom.
constexpr char kScript[] = R"(
  const boxes = [...document.querySelectorAll('.box')].map(element => {
    const [left, top, width] = ['x', 'y', 'width'].map(key => parseFloat(element.getAttribute(key)));
    return {element, left, top, width};
  });
  function zoom(to) {
    for (const {element, left, top, width} of boxes) {
      const [inner, outer] = top < to.top ? [to, {left, width}] : [{left, width}, to];
      const middle = inner.left + inner.width / 2;
      element.style.display = middle > outer.left && middle < outer.left + outer.width ? '' : 'none';
      element.setAttribute('x', Math.max(0, (left - to.left) / to.width * 100) + '%');
      element.setAttribute('width', Math.min(100, width / to.width * 100) + '%');
    }
    hideNarrowLabels();
  }
  function hideNarrowLabels() {
    const narrow = boxes.map(({element}) => element.width.baseVal.value < 24);
    boxes.forEach(({element}, index) => element.lastElementChild.style.display = narrow[index] ? 'none' : '');
  }
  for (const box of boxes) {
    box.element.onclick = () => zoom(box);
    box.element.onmouseover = () =>
      document.getElementById('hint').textContent = box.element.firstElementChild.textContent;
  }
  addEventListener('resize', hideNarrowLabels);
  hideNarrowLabels();
)";

struct Call {
  Values values = {};
  std::map<std::string, Call> callees;
};

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    result += c == '<' ? "&lt;" : c == '>' ? "&gt;" : c == '&' ? "&amp;" : std::string(1, c);
  }
  return result;
}

// A decrease has no width, so only the sites that have some of the measure.
Call tree_of(const Profile& profile, Symbols& symbols, Measure measure) {
  Call root;
  for (const auto& [stack, values] : profile.sites) {
    if (values[measure] <= 0) continue;
    std::vector<std::string> labels;
    for (const uint64_t address : stack) {
      std::ranges::move(symbols.locate(address).labels(), std::back_inserter(labels));
    }
    if (stack.empty()) labels.emplace_back(kNoStack);
    Call* call = &root;
    root.values.add(values);
    for (const std::string& label : labels | std::views::reverse) {
      call = &call->callees[label];
      call->values.add(values);
    }
  }
  return root;
}

struct Painter {
  void draw(const std::string& label, const Call& call, double left, int top) {
    const double share = share_of(call);
    if (share < kLeastShare) return;
    const size_t tint = std::hash<std::string>()(label);
    boxes += fmt::format(
        R"svg(<svg class="box" x="{:.5f}%" y="{}" width="{:.5f}%" height="{}"><title>{}: {}, {:.1f}%</title>)svg"
        R"svg(<rect width="100%" height="100%" fill="hsl({},85%,{}%)"/><text x="4" y="14">{} ({})</text></svg>)svg"
        "\n",
        100 * left, top, 100 * share, kRowHeight, escaped(label), call.values.text(measure),
        100 * share, 10 + tint % 40, 66 + tint / 40 % 12, escaped(label),
        call.values.text(measure));
    bottom = std::max(bottom, top + kRowHeight);
    for (const auto& [name, callee] : call.callees) {
      draw(name, callee, left, top + kRowHeight);
      left += share_of(callee);
    }
  }
  double share_of(const Call& call) const {
    return total > 0 ? static_cast<double>(call.values[measure]) / total : 0;
  }

  Measure measure;
  int64_t total;
  int bottom;
  std::string boxes;
};

}  // namespace

std::string flame_graph(const Profile& profile, Symbols& symbols, Measure measure) {
  const Call root = tree_of(profile, symbols, measure);
  const std::string title =
      escaped(fmt::format("{}: {}", profile.title(), kMeasureNames[measure].words));
  std::string lines;
  int top = 6;
  const auto add_line = [&](const char* attribute, const std::string& text) {
    lines +=
        fmt::format("<text {} x=\"8\" y=\"{}\">{}</text>\n", attribute, top += kRowHeight, text);
  };
  add_line(R"(id="heading")", title);
  for (const std::string& warning : profile.warnings)
    add_line(R"(class="warning")", "warning: " + escaped(warning));
  add_line(R"(id="hint")", root.callees.empty() ? "No site has any."
                                                : "Each function is under its caller. Click one to "
                                                  "zoom in, and the top row to zoom out.");
  Painter painter = {measure, root.values[measure], top + kRowHeight / 2, ""};
  painter.draw("all", root, 0, painter.bottom);
  // The mark of UTF-8 is for a file that is named .html.
  return fmt::format(
      "\uFEFF<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"100%\" height=\"{}\">\n"
      "<title>{}</title>\n<style>{}</style>\n<rect width=\"100%\" height=\"100%\" "
      "fill=\"white\"/>\n"
      "{}{}<script><![CDATA[{}]]></script>\n</svg>\n",
      painter.bottom + kRowHeight, title, kStyle, lines, painter.boxes, kScript);
}

}  // namespace hugeslab::cli
