#include "client/capture/rules.h"
#include "client/commands/commands.h"

namespace npud {

Command RulesCommand() {
  return {"rules",
          "List the rules that 'nputrace --when-slower' and '--every' have left",
          {},
          "  npuctl rules",
          ListRules};
}

}  // namespace npud
