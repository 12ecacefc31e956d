"""The compatibility reference for Apple's tensorflow-metal plugin."""
